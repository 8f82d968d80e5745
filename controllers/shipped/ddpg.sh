#!/bin/sh
# Makes ddpg.npz in this folder again: from ten seeded minutes of data on the default simulated rig.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
qube collect --fast --duration 600 --seed 0 --out furuta.mcap
qube train ddpg furuta.mcap --seed 0 --set rounds=40 --out "$here/ddpg.npz" --yes
