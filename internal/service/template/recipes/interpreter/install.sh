#!/bin/bash
# Runs as the default user, who can then upgrade any of the packages.
set -euo pipefail
cd "$(dirname "$0")"

install_fonts() {
	sudo apt-get update -qq
	DEBIAN_FRONTEND=noninteractive sudo apt-get install -qq --yes --no-install-recommends fonts-noto-cjk
	sudo apt-get clean
}
install_fonts &
fonts=$!

# pip would compile on one CPU, and more than half of its time would go to tests and the debugger.
pip install --quiet --no-cache-dir --no-compile --no-deps --only-binary :all: --requirement requirements.txt
packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
PYTHONWARNINGS=ignore python3 -m compileall -qq -j 0 -x '/(tests|benchmarks|debugpy)/' "$packages"
cp -R kernels /usr/local/share/jupyter/
python3 -m compileall -qq /usr/local/share/jupyter/kernels
wait "$fonts"

# matplotlib's own font has Cyrillic and Greek. It falls back only on the families that are listed here.
sed -i 's/^#font.family:.*/font.family: sans-serif, Noto Sans CJK JP/' "$packages/matplotlib/mpl-data/matplotlibrc"

# This builds the font cache, and fails if a glyph is missing.
python3 - <<'PYTHON'
import io
import warnings

import matplotlib.pyplot as plt

warnings.filterwarnings("error", "Glyph")
plt.title("Привет 你好 こんにちは 안녕")
plt.savefig(io.BytesIO())
PYTHON
