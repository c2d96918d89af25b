#!/bin/sh
# Sends port 25's mail through the proxy while the client waits, so filterd may reject it.
set -e
sh "$(dirname "$0")/reinjection.sh"
postconf -P 'smtp/inet/smtpd_proxy_filter=127.0.0.1:10025'
