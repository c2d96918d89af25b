#!/bin/sh
# The port where Postfix takes mail back from filterd: filtered mail from the proxy, and
# released mail in every set-up. It filters nothing, so it serves this host alone.
set -e
postconf -M '127.0.0.1:10026/inet=127.0.0.1:10026 inet n - n - - smtpd'
for setting in \
    syslog_name=postfix/filtered \
    content_filter= smtpd_proxy_filter= smtpd_milters= \
    mynetworks=127.0.0.0/8 \
    smtpd_authorized_xforward_hosts=127.0.0.0/8 \
    smtpd_client_restrictions= smtpd_helo_restrictions= smtpd_sender_restrictions= \
    smtpd_relay_restrictions=permit_mynetworks,reject \
    smtpd_recipient_restrictions= smtpd_data_restrictions= smtpd_end_of_data_restrictions= \
    smtpd_tls_security_level=none \
    local_header_rewrite_clients= \
    receive_override_options=no_unknown_recipient_checks
do
    postconf -P "127.0.0.1:10026/inet/$setting"
done
