#!/bin/sh
# Makes ddpg.npz in this folder again: from ten seeded minutes of data on the default simulated rig.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
qube collect --fast --duration 600 --seed 0 --out furuta.mcap
qube fit dnn furuta.mcap --residual --out furuta.npz
qube train ddpg --model furuta.npz --seed 0 --set rounds=30 --out "$here/ddpg.npz" --yes
