#!/bin/sh
# Gradient descent as a trial that can be paused. sweep.yaml runs it under ASHA.
set -eu
rate=$1 step=0 x=10
[ -z "$WAYPOST_RESTORE_DIR" ] || read -r step x <"$WAYPOST_RESTORE_DIR/state"

while [ "$step" -lt 9 ]; do
  step=$((step + 1))
  x=$(LC_ALL=C awk "BEGIN { print $x * (1 - $rate) }")
  echo "$step $x" >"$WAYPOST_STAGING_DIR/state"
  echo "{\"op\": \"report\", \"metrics\": {\"loss\": $x}, \"checkpoint\": true}" >&3
  read -r answer <&3
  [ "$answer" = '{"op":"continue"}' ] || exit 0
done
