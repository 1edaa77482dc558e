# A program that speaks version 1 of the protocol. It fails after its first checkpoint, and then
# goes on from that until it is stopped. What it hears and sees goes into the file $1.
ask() {
  echo "$1" >&3
  read -r answer <&3
  printf '%s\n' "$answer" >>"$log"
}
log=$1
env | grep ^WAYPOST_ >"$log.variables"

if [ -z "$WAYPOST_RESTORE_DIR" ]; then
  ask '{"op": "ready", "protocol": 1}'
  echo 41 >"$WAYPOST_STAGING_DIR/state"
  ask '{"op": "report", "metrics": {"state": 41}, "checkpoint": true}'
  exit 1
fi
state=$(cat "$WAYPOST_RESTORE_DIR/state")
while [ "$answer" != '{"op":"stop"}' ] && [ "$state" -lt 50 ]; do
  state=$((state + 1))
  ask "{\"op\": \"report\", \"metrics\": {\"state\": $state}}"
done
