"""A `sudo` for root, in images that have none. Instructions for a machine often start with it."""

# It gains no privilege. The variables are kept, since they name the mirrors and certificates.
_BODY = r"""
fail() { printf 'sudo: %s\n' "$@" >&2; exit 1; }
[ "$(id -u)" = 0 ] || fail "this image has no sudo that lets $(id -un) become root." \
    'Run the command with the user root instead: `hutch exec --user root`, or `user` in the tool.'
user=root group= shell= folder= keep_home= nothing_to_run=
while [ $# -gt 0 ]; do
    option=$1
    case $option in --) shift; break ;; -?*) shift ;; *) break ;; esac
    case $option in
        --preserve-env=*) ;;
        --*=*) set -- "${option%%=*}" "${option#*=}" "$@" ;;
        -[ugDp]?*) set -- "${option%"${option#-?}"}" "${option#-?}" "$@" ;;
        -[!-]?*) set -- "${option%"${option#-?}"}" "-${option#-?}" "$@" ;;
        -[ugDp] | --user | --group | --chdir | --prompt)
            [ $# -gt 0 ] || fail "$option needs a value"
            case $option in
                -u | --user) user=${1#\#} ;;
                -g | --group) group=${1#\#} ;;
                -D | --chdir) folder=$1 ;;
            esac
            shift ;;
        -i | --login) shell=-l ;;
        -s | --shell) shell=${shell:--s} ;;
        -E | --preserve-env) keep_home=${keep_home:-yes} ;;
        -H | --set-home) keep_home=no ;;
        -[AnS] | --askpass | --non-interactive | --stdin) ;;
        -[kKv] | --reset-timestamp | --remove-timestamp | --validate) nothing_to_run=yes ;;
        -l | --list) [ $# -gt 0 ] && { command -v "$1"; exit; }; echo '(ALL : ALL) ALL'; exit ;;
        -V | --version) echo "Hutch's sudo for root"; exit ;;
        *) fail "this image has no sudo, and the one that Hutch adds has no option $option" ;;
    esac
done
[ $# -gt 0 ] || [ -n "$shell" ] || { [ -n "$nothing_to_run" ] && exit; fail 'no command given'; }

account=
while IFS=: read -r name _ uid gid _ home login; do
    if [ "$user" = "$name" ] || [ "$user" = "$uid" ]; then account=$name; break; fi
done </etc/passwd
[ -n "$account" ] || fail "unknown user $user"
export USER="$name" LOGNAME="$name" SUDO_USER=root SUDO_UID=0 SUDO_GID=0
[ "$keep_home" = yes ] || export HOME="$home"
while [ $# -gt 0 ] && [ "${1%%=*}" != "$1" ]; do
    case ${1%%=*} in '' | [0-9]* | *[!A-Za-z0-9_]*) break ;; esac
    export "$1"
    shift
done
if [ -n "$shell" ]; then
    [ "$shell" = -l ] && cd "$home" 2>/dev/null || login=${SHELL:-$login}
    [ $# = 0 ] || set -- -c '"$@"' sh "$@"
    [ "$shell" = -s ] || set -- -l "$@"
    set -- "${login:-/bin/sh}" "$@"
fi
[ -z "$folder" ] || cd "$folder" || exit
[ "$uid" != 0 ] || [ -n "$group" ] || exec "$@"
if setpriv --help 2>&1 | grep -q init-groups; then
    exec setpriv --reuid="$uid" --regid="${group:-$gid}" --init-groups -- "$@"
fi
[ -z "$group" ] || fail "-g needs util-linux's setpriv in the image"
exec su -m -s /bin/sh -c 'exec "$0" "$@"' -- "$name" "$@"
"""

_PREFER_INSTALLED = """
for real in /usr/bin/sudo /bin/sudo; do [ -x "$real" ] && exec "$real" "$@"; done"""

FOR_HOST = f"#!/bin/sh{_BODY}"
"""The machine's own `sudo` cannot work inside, where /usr is mounted with `nosuid`."""
FOR_IMAGES = f"#!/bin/sh{_PREFER_INSTALLED}{_BODY}"
"""It gives way to a `sudo` that a command installs later."""
