
# scripts/setup.sh appends this to the venv's activate script, for the ROS packages in the venv.
# _pan_update_path VARIABLE DIRECTORY appends DIRECTORY, and removes the entries that belong to any venv:
# `deactivate` leaves them, and the ROS libraries of two venvs must not be mixed.
_pan_update_path() {
    local remaining entry result=
    remaining="$(printenv "$1" || true):"
    while [ -n "$remaining" ]; do
        entry=${remaining%%:*}
        remaining=${remaining#*:}
        if [ -n "$entry" ] && [ ! -f "${entry%/lib}/pyvenv.cfg" ]; then result="$result$entry:"; fi
    done
    export "$1=$result$2"
}
_pan_update_path AMENT_PREFIX_PATH "$VIRTUAL_ENV"
_pan_update_path CMAKE_PREFIX_PATH "$VIRTUAL_ENV"
_pan_update_path LD_LIBRARY_PATH "$VIRTUAL_ENV/lib"
unset -f _pan_update_path
