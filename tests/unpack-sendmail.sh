#!/bin/sh
# Sendmail's packages conflict with Postfix's, so the tests run it unpacked in .sendmail/.
set -e
mkdir -p "$(dirname "$0")/../.sendmail"
cd "$(dirname "$0")/../.sendmail"
apt-get download -qq -o APT::Sandbox::User="$(id -un)" sendmail-bin sendmail-cf
for package in *.deb; do
    dpkg -x "$package" .
done
