# Runs in a mount namespace of its own. The arguments are pairs of an action and a path, then `--` and a command.
while [ "$1" != -- ]; do
    case $1 in
        loopback) "$2" link set lo up ;;
        cover) mount -t tmpfs none "$2" ;;
        blank) mount --bind /dev/null "$2" ;;
        take) taken=$2 ;;
        show) mkdir -p "$2" && mount --bind "$taken" "$2" ;;
        enter) cd "$2" ;;
        seal) mount --bind "$2" "$2" && mount -o remount,bind,ro "$2" ;;
    esac || { echo "unshare: cannot $1 $2" >&2; exit 1; }
    shift 2
done
shift
# Without its capabilities, the command cannot take the covers off again.
command -v setpriv >/dev/null && exec setpriv --bounding-set=-all --inh-caps=-all -- "$@"
exec "$@"
