#!/usr/bin/env bash
# Packs what is already built into FOLDER/sherd_VERSION_ARCHITECTURE.deb. `make deb` runs it.
#
#   packaging/deb.sh VERSION FOLDER [MAKE_ARGUMENT]...
set -euo pipefail
umask 022
version=$1 folder=$2
maintainer=${DEB_MAINTAINER:-Local build <nobody@sherd.invalid>}
architecture=$(dpkg --print-architecture)
at=(${SOURCE_DATE_EPOCH:+--date="@$SOURCE_DATE_EPOCH"})
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/sherd

MAKEFLAGS='' make --silent --assume-old=all install "${@:3}" PREFIX=/usr DESTDIR="$root"
binaries=("$root"/usr/lib/sherd/{trainer,pserver} "$root"/usr/lib/libsherd.so.*)
shopt -s nullglob
arrow=("$root"/usr/lib/sherd/lib{sherd_arrow,arrow,parquet}.so*)
strip --strip-unneeded --remove-section=.comment "${binaries[@]}" "$root"/usr/lib/sherd/lib*.so*
strip --strip-debug --remove-section=.comment "$root/usr/lib/libsherd.a"
multiarch=$root/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
mkdir "$multiarch"
mv "$root/usr/lib/pkgconfig" "$multiarch"
install -D -m 644 packaging/lintian-overrides "$root/usr/share/lintian/overrides/sherd"
gzip -9n "$root"/usr/share/man/man1/*
mkdir -p "$root/etc/sherd"

doc=$root/usr/share/doc/sherd
rm "$doc/LICENSE"
cat >"$doc/copyright" <<EOF
Copyright $(date +%Y "${at[@]}") the authors of sherd.
It is under the Apache License, version 2.0: see /usr/share/common-licenses/Apache-2.0.
${arrow:+The licenses and notices of the libraries of Apache Arrow are in /usr/share/doc/sherd/arrow.}
EOF
gzip -9n >"$doc/changelog.gz" <<EOF
sherd ($version) unstable; urgency=medium

  * Built from the source of version $version.

 -- $maintainer  $(date --rfc-email "${at[@]}")
EOF

# The CUDA library is left out of this: only a job that asks for a GPU needs cuBLAS and NCCL.
mkdir "$root/DEBIAN"
touch "$scratch/debian/control"
depends=$(cd "$scratch" && dpkg-shlibdeps --warnings=0 -O "${binaries[@]}" "${arrow[@]}")

cat >"$root/DEBIAN/control" <<EOF
Package: sherd
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Section: science
Priority: optional
Description: parameter server and trainer for sparse models
 sherd trains click-through, ranking and recommendation models whose embedding
 tables outgrow one machine. This package has trainer, pserver and libsherd.
EOF
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
echo "libsherd ${binaries[2]##*.} sherd (>= $version)" >"$root/DEBIAN/shlibs"
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)
install packaging/postinst.sh "$root/DEBIAN/postinst"
install packaging/prerm.sh "$root/DEBIAN/prerm"
install packaging/postrm.sh "$root/DEBIAN/postrm"

mkdir -p "$folder"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$folder/sherd_${version}_$architecture.deb"
