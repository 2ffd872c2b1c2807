#!/usr/bin/env bash
# Installs the peers of scripts/benchmark.py, a venv for each, into the folder $1 (default: peers).
# DI-engine needs Python 3.11. PYTHON names another interpreter, and TORCH and JAX other builds:
# on a GPU, set JAX='jax[cuda13]'.
set -euo pipefail
folder=${1:-peers}

install() {
  local venv=$folder/$1
  shift
  [ -x "$venv/bin/pip" ] || "${PYTHON:-python3.11}" -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-warn-conflicts "$@"
}

install sbx "${TORCH:-torch==2.13.0}"
install sbx "sbx-rl==0.28.*" "gymnasium[mujoco]" "${JAX:-jax}"

# DI-engine's own requirements pull in much that its learner never imports.
install di-engine "${TORCH:-torch==2.13.0}"
install di-engine --no-deps di-engine==0.5.3 DI-treetensor
install di-engine "numpy<2" "setuptools<=66.1.1" yapf==0.29.0 gym==0.25.1 gymnasium DI-toolkit \
  trueskill tensorboardX "wandb<=0.19.0" matplotlib easydict pyyaml enum_tools cloudpickle hickle \
  tabulate click "flask<=2.0.3" "werkzeug<=2.0.3" requests responses URLObject pynng sniffio redis \
  mpire einops treevalue hbutils

# JaxMARL's learners are scripts in its repository, and not part of the package.
install jaxmarl "${JAX:-jax}" jaxmarl==0.2.0 "gymnax<1" distrax hydra-core wandb
source=$folder/jaxmarl/source
[ -d "$source" ] || git clone --quiet "${JAXMARL:-https://github.com/FLAIROx/JaxMARL}" "$source"
git -C "$source" checkout --quiet c793d09

# HARL's tuned settings are in its repository too. Its meshes of robot hands are left out.
install harl "${TORCH:-torch==2.13.0}"
install harl "gymnasium-robotics==1.4.*" absl-py pyyaml setproctitle tensorboardX
source=$folder/harl/source
[ -d "$source" ] || git clone --quiet --no-checkout "${HARL:-https://github.com/PKU-MARL/HARL}" "$source"
git -C "$source" sparse-checkout set --no-cone /harl/ /tuned_configs/mamujoco/ '!DexterousHands/'
git -C "$source" checkout --quiet d539bad20f677bc4ce9fa200fa5de31b5f0b9d37
