#!/bin/sh
# Before a removal, stops the units, so that they save, and disables them. An upgrade does neither.
set -e
[ "$1" = remove ] || exit 0
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    # In this order: a timer could start a trainer again, and a trainer's save needs its server.
    for units in 'trainer-serve@*.service' 'trainer@*.timer' 'trainer@*.service' pserver.service; do
        deb-systemd-invoke stop "$units" || true
    done
fi
# Only the administrator enables them, so deb-systemd-helper has no record of these links.
for link in "$DPKG_ROOT"/etc/systemd/system/*.wants/trainer@*.timer \
    "$DPKG_ROOT"/etc/systemd/system/*.wants/trainer@*.service \
    "$DPKG_ROOT"/etc/systemd/system/*.wants/trainer-serve@*.service \
    "$DPKG_ROOT"/etc/systemd/system/*.wants/pserver.service; do
    [ ! -L "$link" ] || rm "$link"
done
