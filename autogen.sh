#!/bin/sh
# Makes ./configure from a checkout. Needs autoconf and automake.
set -eu
cd "$(dirname "$0")"
exec autoreconf --install --warnings=all,no-portability
