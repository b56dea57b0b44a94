#!/bin/sh
# overlay.sh DAEMON: in a guest, runs `split` from overlayfs under the name of each case.
set -eux
daemon=$1
insmod /overlay.ko
mkdir /tmp/layers
mount -t tmpfs layers /tmp/layers
cd /tmp/layers
mkdir image middle upper work first second
for name in copied_up metacopy ended overwritten; do cp /bin/split image/$name; done

# This leaves a layer that has the file's metadata, but not its data.
mount -t overlay overlay -o lowerdir=image,upperdir=middle,workdir=work,metacopy=on first
chmod 700 first/metacopy
umount first
mount -t overlay overlay -o lowerdir=middle:image,upperdir=upper,workdir=work,metacopy=on second
cd second
# Opening a file for writing copies its data up.
: >>copied_up
: >>ended
mkdir old new
cp /bin/split old/swapped
cp /bin/life new/swapped
sleep 1

./copied_up 500 >/dev/null
./metacopy 500 >/dev/null

kill -STOP "$daemon"
./ended 500 >/dev/null
# In these two cases, the path leads to another program by the time the daemon looks.
old/swapped 300 >/dev/null
mv old gone
mv new old
/lib64/ld-linux-x86-64.so.2 ./overwritten 3000 >/dev/null &
until grep -q 'r-xp.*overwritten' /proc/$!/maps; do sleep 1; done
cat /bin/life >overwritten
kill -CONT "$daemon"
wait
