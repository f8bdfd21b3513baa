#!/bin/sh
# Installs troupe from a release archive. An existing troupe is replaced in one step, or not at all.
set -eu

usage() {
    cat <<'EOF'
Usage: sh install.sh SOURCE [--to FOLDER] [--sha256 SUM]

  SOURCE         The URL or folder that holds troupe-SYSTEM-MACHINE.tar.gz and its .sha256 file
  --to FOLDER    Where to put troupe [default: ~/.local/bin]
  --sha256 SUM   The archive's sum, to use in the place of the .sha256 file
EOF
}

say() {
    printf '%s\n' "$*" >&2
}

fail() {
    say "install.sh: $*"
    exit 1
}

misuse() {
    say "install.sh: $*"
    usage >&2
    exit 2
}

has() {
    command -v "$1" >/dev/null 2>&1
}

read_arguments() {
    origin='' folder='' expected=''
    while [ $# -gt 0 ]; do
        case $1 in
        -h | --help) usage && exit 0 ;;
        --to | --sha256)
            [ -n "${2:-}" ] || misuse "$1 needs a value"
            if [ "$1" = --to ]; then folder=$2; else expected=$2; fi
            shift
            ;;
        -*) misuse "there is no option $1" ;;
        *)
            [ -z "$origin" ] || misuse "give one SOURCE; a folder to install in goes after --to"
            origin=$1
            ;;
        esac
        shift
    done
    [ -n "$origin" ] || misuse "give the URL or folder that holds the archive"
    [ -n "$folder${HOME:-}" ] || misuse "HOME is not set, so give --to"
    folder=${folder:-$HOME/.local/bin}
    case $folder in /*) ;; *) folder=$PWD/$folder ;; esac
    if [ -n "$expected" ]; then
        expected=$(printf '%s\n' "$expected" | first_sum)
        [ -n "$expected" ] || misuse "--sha256 takes 64 hexadecimal digits"
    fi
}

# scripts/archive.py names its archives the same way.
platform() {
    case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=macos ;;
    *) fail "Troupe runs on Linux and macOS, and this is $(uname -s)" ;;
    esac
    printf '%s-%s\n' "$system" "$(uname -m | sed 's/^arm64$/aarch64/')"
}

fetch() {
    from=${origin%/}/$1
    case $origin in
    https://* | http://* | file://*)
        if has curl; then
            curl --fail --silent --show-error --location --globoff --proto-redir '=https' \
                --connect-timeout 30 --speed-limit 1 --speed-time 60 --output "$scratch/$1" "$from"
        elif has wget; then
            wget -q -T 60 -O "$scratch/$1" "$from"
        else
            fail "a URL needs curl or wget; or download the files yourself and give their folder"
        fi
        ;;
    *) cp -- "$from" "$scratch/$1" ;;
    esac || fail "cannot get $from. Check that SOURCE is the folder or URL above that file."
}

first_sum() {
    LC_ALL=C tr -cs '0-9A-Fa-f' '\n' | tr 'A-F' 'a-f' | grep -E '^.{64}$' | head -n 1
}

digest() {
    if has sha256sum; then
        sha256sum
    elif has shasum; then
        shasum -a 256
    else
        openssl dgst -sha256
    fi
}

verify() {
    if [ -z "$expected" ]; then
        fetch "$archive.sha256"
        expected=$(first_sum <"$scratch/$archive.sha256")
        [ -n "$expected" ] || fail "$archive.sha256 holds no SHA-256 sum. Nothing was installed."
    fi
    actual=$(digest <"$scratch/$archive" | first_sum)
    [ -n "$actual" ] || fail "checking the archive needs sha256sum, shasum or openssl"
    [ "$actual" = "$expected" ] ||
        fail "the sum of $archive is $actual, but should be $expected. Nothing was installed; fetch it again."
}

place() {
    [ ! -d "$folder/troupe" ] || fail "$folder/troupe is a folder. Move it, or choose another place with --to."
    # Beside its final name, so that the move is a rename and a running node keeps its old file.
    { mkdir -p "$folder" && draft=$(mktemp "$folder/.troupe.XXXXXX"); } ||
        fail "cannot write in $folder. Choose another folder with --to."
    tar -xzOf - "$name/troupe" <"$scratch/$archive" >"$draft" ||
        fail "cannot unpack $name/troupe into $folder. Nothing was installed."
    chmod 755 "$draft"
    version=$("$draft" --version </dev/null) || version=''
    case $version in
    'troupe '*) ;;
    *) fail "the archive's troupe does not run here, so nothing was installed. Build it with cargo instead." ;;
    esac
    [ ! -e "$folder/troupe" ] || is_upgrade=yes
    mv -f "$draft" "$folder/troupe"
}

main() {
    read_arguments "$@"
    name=troupe-$(platform)
    archive=$name.tar.gz draft='' is_upgrade=''
    scratch=$(mktemp -d "${TMPDIR:-/tmp}/troupe-install.XXXXXX")
    trap 'rm -rf "$scratch" ${draft:+"$draft"}' EXIT
    trap 'exit 130' INT TERM HUP

    case $origin in
    http://*) [ -n "$expected" ] || say "Over plain HTTP the sum can be changed too. Prefer HTTPS or --sha256." ;;
    esac
    fetch "$archive"
    verify
    place

    printf 'Installed %s as %s\n' "$version" "$folder/troupe"
    case :$PATH: in
    *":${folder%/}:"*) ;;
    *) say "Add $folder to your PATH." ;;
    esac
    [ -z "$is_upgrade" ] || say "A node that is running keeps the old version until: troupe restart"
}

# Last, so that a download of this script that was cut short does nothing.
main "$@"
