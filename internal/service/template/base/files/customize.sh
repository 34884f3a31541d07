#!/bin/sh
# Runs as root in the new Debian system, once its packages are installed.
set -eu

# Debian's own pip package keeps no list of its files, so pip could not upgrade it.
for wheel in /usr/share/python-wheels/pip-*.whl; do
	python3 "$wheel/pip" install --quiet --no-index --no-cache-dir --root-user-action=ignore "$wheel"
done

# Without an archive, every program opens a dozen files to load its locale.
localedef --add-to-archive /usr/lib/locale/C.utf8
