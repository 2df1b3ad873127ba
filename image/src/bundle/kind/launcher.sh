#!/bin/sh
self=$0
[ -L "$self" ] && self=$(readlink -f "$self")
case $self in
    */*) bin=${self%/*} ;;
    *) bin=. ;;
esac
if [ ! -e "$bin/julia" ]; then
    echo "$0: this download lacks its layers. Follow all of the steps on its site, or use jlkiln fetch." >&2
    exit 1
fi
unset JULIA_BINDIR
exec "$bin/julia" @START@ "$0" "$@"
