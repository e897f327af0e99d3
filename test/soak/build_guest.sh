#!/usr/bin/env bash
# Builds the guest of `scripts/soak systemd`, unless it is there: FOLDER/{disk,vmlinuz,initrd.img}.
# It is this machine's release of Debian, from this machine's mirror, so a package built here fits.
#
#   test/soak/build_guest.sh FOLDER      as root
set -euo pipefail
folder=$1
! cmp -s "$0" "$folder/recipe" || exit 0

# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016 # apt expands it.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $release" | sed -n 1p)
if [[ -z $mirror || $(dpkg --print-architecture) != amd64 ]]; then
    echo "$0: this needs Debian on amd64, with its mirror in apt's lists" >&2
    exit 1
fi
packages=systemd-sysv,dbus,udev,linux-image-cloud-amd64,openssl,procps,e2fsprogs
packages+=,libuv1,libyaml-0-2,libisal2,libmsgpackc2,libjansson4,libmicrohttpd12

echo "$0: building Debian $release in $folder, which takes some minutes" >&2
root=$folder/root
rm -rf --one-file-system "$folder"
mkdir -p "$folder"
# In a namespace, so that a failure leaves nothing mounted.
unshare --mount debootstrap --variant=minbase --include="$packages" "$release" "$root" "$mirror" \
    >"$folder/debootstrap.log"
rm "$root"/var/cache/apt/archives/*.deb
echo guest >"$root/etc/hostname"

# The tests' way in: a shell on the second serial port.
cat >"$root/etc/systemd/system/test-shell.service" <<'UNIT'
[Unit]
DefaultDependencies=no
After=sysinit.target

[Service]
ExecStart=/bin/bash -c 'exec <>/dev/ttyS1 >&0; stty raw -echo; echo up; cat | bash'
UNIT
ln -s ../test-shell.service "$root/etc/systemd/system/multi-user.target.wants/"

cp "$root/vmlinuz" "$root/initrd.img" "$folder"
mkfs.ext4 -q -d "$root" "$folder/disk" 2G
rm -rf --one-file-system "$root"
cp "$0" "$folder/recipe"
