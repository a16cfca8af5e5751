#!/bin/sh
# Makes ./configure from a checkout. Needs autoconf, automake, libtool and pkg-config.
set -eu
cd "$(dirname "$0")"
exec autoreconf --install --warnings=all,no-portability
