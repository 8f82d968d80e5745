#!/bin/sh
# Makes koopman-mpc's files in this folder again, from seeded data on the default simulated rigs.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
for plant in furuta disk link; do
    qube collect --rig sim:$plant --fast --duration 600 --seed 0 --out $plant.mcap
    qube train koopman-mpc $plant.mcap --form linear --out "$here/koopman-mpc-$plant-linear.npz" --yes
done
qube train koopman-mpc furuta.mcap --out "$here/koopman-mpc-furuta-bilinear.npz" --yes
