#!/bin/sh
# Makes et-irl's files in this folder again, by learning on each default simulated rig.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
for plant in furuta disk link; do
    qube train et-irl --rig sim:$plant --seed 0 --out "$here/et-irl-$plant.npz" --yes
done
