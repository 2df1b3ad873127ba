#!/bin/sh
self=$0
[ -L "$self" ] && self=$(readlink -f "$self")
case $self in
    */*) bin=${self%/*} ;;
    *) bin=. ;;
esac
unset JULIA_BINDIR
exec "$bin/julia" @START@ "$0" "$@"
