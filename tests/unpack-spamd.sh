#!/bin/sh
# Unpacks the clients of SpamAssassin's protocol in .spamd/, since Exim's packages conflict with
# Postfix's. Further packages may be named: the benchmark needs spamd.
set -e
mkdir -p "$(dirname "$0")/../.spamd"
cd "$(dirname "$0")/../.spamd"
wanted="exim4-daemon-heavy spamc procmail maildrop $*"
missing=$(apt-get install --simulate --no-install-recommends $wanted | awk '$1 == "Inst" { print $2 }')
apt-get download -qq -o APT::Sandbox::User="$(id -un)" $wanted $missing
for package in *.deb; do
    dpkg -x "$package" .
    rm "$package"
done
chmod -R ug-s . # tests start them as root, and nobody else should gain by them
