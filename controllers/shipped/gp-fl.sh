#!/bin/sh
# Makes gp-fl's files in this folder again, from two seeded minutes of data on each default simulated rig.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
for plant in furuta disk link; do
    qube collect --rig sim:$plant --fast --duration 120 --seed 0 --out $plant.mcap
    qube train gp-fl $plant.mcap --out "$here/gp-fl-$plant.npz" --yes
done
