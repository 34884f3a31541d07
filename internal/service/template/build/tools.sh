#!/bin/bash
# Gives an image the programs that the SDKs and their ready commands call.
set -eu

missing=()
for pair in sudo:sudo curl:curl git:git ss:iproute2 pgrep:procps jq:jq less:less update-ca-certificates:ca-certificates; do
	PATH=$PATH:/usr/sbin:/sbin command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
if [ ${#missing[@]} = 0 ]; then
	exit
fi
if ! command -v apt-get >/dev/null; then
	echo "The image has no apt-get, so install these yourself if you need them: ${missing[*]}"
	exit
fi

echo "Installing ${missing[*]}"
export DEBIAN_FRONTEND=noninteractive
apt-get update -q
apt-get install -q -y --no-install-recommends -o Dpkg::Options::=--force-confold "${missing[@]}"
apt-get clean
rm -rf /var/lib/apt/lists/*
