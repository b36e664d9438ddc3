# shellcheck shell=sh
# Set-up shared by the scripts. Source it from the repository's root.

PATH="$PWD/.venv/bin:$PATH:$PWD/.tools/bin:$HOME/.cargo/bin"

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Install the Debian packages that are missing, or say how to.
need_packages() {
    if ! have dpkg-query; then
        echo "Assuming that this system has its equivalent of Debian's $*." >&2
        return
    fi
    missing=
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    install="apt-get install -y --no-install-recommends$missing"
    sudo=
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || fail "Some packages are missing. Install them with:" \
            "    sudo apt-get update && sudo $install"
        sudo=sudo
    fi
    echo "Installing$missing" >&2
    # One unreachable source should not stop an install from the others.
    $sudo sh -c "apt-get update -qq; DEBIAN_FRONTEND=noninteractive $install -qq" >/dev/null
}

# Install what the build needs, and any further packages in the same go.
need_build_packages() {
    need_packages gcc libc6-dev libclang-dev "$@"
}

# Set CACHEGUARD_SERVER to a server that can load the module.
need_server() {
    if [ -z "${CACHEGUARD_SERVER:-}" ] && ! have redis-server; then
        # Debian's redis-server package is this same link, plus a service that takes port 6379.
        need_build_packages redis-tools
        have redis-check-rdb || fail "Install Redis 7.0 or later, or set CACHEGUARD_SERVER."
        mkdir -p .tools/bin
        ln -sf "$(command -v redis-check-rdb)" .tools/bin/redis-server
    fi
    export CACHEGUARD_SERVER="${CACHEGUARD_SERVER:-redis-server}"
}

# Build the library and set CACHEGUARD_MODULE to it, unless that already names one.
need_module() {
    [ -z "${CACHEGUARD_MODULE:-}" ] || return 0
    have cargo || fail "Install Rust 1.88 or later: https://rustup.rs"
    need_build_packages
    cargo rustc --release --locked --lib --crate-type cdylib
    CACHEGUARD_MODULE=$(realpath "${CARGO_TARGET_DIR:-target}/release/libcacheguard.so")
    export CACHEGUARD_MODULE
}

# Keep .venv, which is first on PATH, in step with requirements-dev.txt.
need_python() {
    cmp -s requirements-dev.txt .venv/requirements.txt && return
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    .venv/bin/pip install --quiet --requirement requirements-dev.txt
    cp requirements-dev.txt .venv/requirements.txt
    hash -r
}
