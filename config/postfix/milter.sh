#!/bin/sh
# Adds filterd as the last milter, after any that check DKIM and DMARC.
set -e
sh "$(dirname "$0")/reinjection.sh"

# The folder gives the socket Postfix's group. The socket is named relative to the queue
# directory, which works whether or not smtpd is chrooted.
install -d -o filterd -g postfix -m 2750 "$(postconf -h queue_directory)/filterd"
milters=$(postconf -h smtpd_milters)
case "$milters" in
    *filterd/milter.sock*) ;;
    *) postconf -e "smtpd_milters=${milters:+$milters, }{ unix:filterd/milter.sock, default_action=tempfail }" ;;
esac
