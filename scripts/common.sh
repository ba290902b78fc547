# What the scripts share. They source it from the root of the checkout.

build=${CARGO_TARGET_DIR:-$PWD/target}

has() { command -v "$1" >/dev/null; }

# need PROGRAM PACKAGE... installs the Debian packages unless the program is there, and fails if it still is not.
need() {
    has "$1" && return
    local apt=(apt-get)
    [ "$(id -u)" = 0 ] || apt=(sudo -n apt-get)
    { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${@:2}"; } >/dev/null 2>&1
    has "$1"
}
