#!/bin/sh
# install.sh cpu|cuda PREFIX: from the source folder, installs oodgate in PREFIX/venv and its weights in PREFIX/weights.
set -eu
variant=$1 prefix=$2
python3.14 -m venv "$prefix/venv"
pip="$prefix/venv/bin/pip --no-cache-dir"

if [ "$variant" = cpu ]; then
    # The usual Linux build of torch brings several gigabytes of CUDA libraries.
    $pip install -c constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
fi
$pip install -c constraints.txt .
if [ "$variant" = cpu ]; then
    $pip uninstall -y torchcodec
    if $pip freeze | grep -Ei '^(nvidia|cuda|triton)'; then
        echo "The CPU image must not carry the packages above." >&2
        exit 1
    fi
fi

# Loading the default bundle's model downloads its weights and checks their hash.
HF_HUB_CACHE="$prefix/weights" "$prefix/venv/bin/python" -P -c '
from oodgate.bundle.reader import Bundle
from oodgate.model.classifier import Classifier
from oodgate.settings import DEFAULT_BUNDLE
Classifier.from_bundle(Bundle.open(DEFAULT_BUNDLE))'
chmod -R a+rX "$prefix/weights"
