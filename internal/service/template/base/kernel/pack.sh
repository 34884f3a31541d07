#!/bin/sh
# Makes kit.tar from the folder $1, which holds Debian's kernel and busybox unpacked.
set -eu
busybox=$1/usr/bin/busybox
version=$(ls "$1/usr/lib/modules")
modules=lib/modules/$version

mkdir -p kit/bin kit/lib/modules "ramdisk/$modules" ramdisk/bin ramdisk/dev ramdisk/proc ramdisk/agent
cp "$1/boot/vmlinuz-$version" kit/vmlinuz
mv "$1/usr/$modules" "kit/$modules"
install "$busybox" kit/bin
install modprobe kit
"$busybox" depmod -b kit "$version"

# The ramdisk takes what a boot needs, unpacked, since an emulator is slow at that. Some may be built in.
for name in virtio_mmio virtio_blk virtio_net virtio_balloon virtiofs erofs overlay crc32c_generic; do
	grep "/$name\.ko[.a-z]*:" "kit/$modules/modules.dep" | tr -d : | tr ' ' '\n'
done | sort -u | while read -r file; do
	"$busybox" xzcat "kit/$modules/$file" >"ramdisk/$modules/$(basename "$file" .xz)"
done
"$busybox" depmod -b ramdisk "$version"
install "$busybox" ramdisk/bin
install init ramdisk
(cd ramdisk && find . | "$busybox" cpio -o -H newc) >kit/initrd

chmod -R a+rX kit
tar -C kit -cf kit.tar .
