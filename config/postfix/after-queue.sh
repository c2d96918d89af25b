#!/bin/sh
# Queues port 25's mail and then sends it through the proxy. filterd must not reject it there.
set -e
sh "$(dirname "$0")/reinjection.sh"
postconf -M 'filterd/unix=filterd unix - - n - 8 smtp'
# Keep the client's address, long lines and 8-bit mail as they came.
postconf -P filterd/unix/smtp_send_xforward_command=yes \
    filterd/unix/smtp_line_length_limit=0 \
    filterd/unix/disable_mime_output_conversion=yes \
    filterd/unix/smtp_generic_maps= \
    filterd/unix/smtp_tls_security_level=none \
    filterd/unix/smtp_tls_wrappermode=no
# Aliases are expanded once, when the mail comes back.
postconf -P 'smtp/inet/content_filter=filterd:[127.0.0.1]:10025' \
    smtp/inet/receive_override_options=no_address_mappings
