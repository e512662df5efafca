#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The first process of test_nfs.py's guest, which has no network but its loopback. It exports a
# folder with Linux's NFS server, and mounts it twice. The mounts share no cache, and so meet only at
# the server, as two machines do. Each "== NAME" line begins the output of a step.
#
# /settings sets MODULES, PROGRAMS, TARGET and CONFIG.

set -e

/bin/busybox --install -s /bin
# shellcheck source=/dev/null
. /settings
export PATH="$PROGRAMS:/bin" PAC_RUNTIME_DIR=/run/pac

step() {
	echo "== $1"
	shift
	status=0
	"$@" || status=$?
	echo "status $status"
}

mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
ip link set lo up
for module in $MODULES; do
	insmod "$module"
done
mkdir -p /srv /one /two /run /var/run /var/tmp /var/lib/nfs/v4recovery
mount -t tmpfs tmpfs /srv
mount -t tmpfs tmpfs /run
mount -t nfsd nfsd /proc/fs/nfsd

# These are the answers that rpc.mountd would give. 8192 is the flag for an export with an fsid.
never=2147483647
echo "nfsd 127.0.0.1 $never guest" > /proc/net/rpc/auth.unix.ip/channel
echo "0 $never 0" > /proc/net/rpc/auth.unix.gid/channel
echo "guest /srv $never 8192 65534 65534 0" > /proc/net/rpc/nfsd.export/channel
printf '%s\n' "guest 1 \\x00000000 $never /srv" > /proc/net/rpc/nfsd.fh/channel
echo -3 > /proc/fs/nfsd/versions
echo 4 > /proc/fs/nfsd/threads
echo Y > /proc/fs/nfsd/v4_end_grace
# Mounts of one version would be one client, whose delegations the server does not recall for the
# other mount's writes. A mount that has a delegation grants locks without asking the server.
mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /one
mount -i -t nfs4 -o vers=4.1,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /two

truncate -s 16M /one/base
head -c 1048576 /dev/urandom > /one/image
step keygen pacctl keygen /one/key
step anchor pacctl format -b /one/base -k /one/key -a file:/one/anchor
step untouched cmp -n 16777216 /srv/base /dev/zero
step format pacctl format -b /one/base -k /one/key -a file:/tmp/anchor
step import pacctl import -b /one/base -k /one/key -a file:/tmp/anchor --image-format raw /one/image
step export pacctl export -b /two/base -k /two/key -a file:/tmp/anchor /two/out
step redirect sh -c 'pacctl export -b /two/base -k /two/key -a file:/tmp/anchor - > /two/out'
step exported cmp -n 1048576 /srv/out /srv/image

# The copy of the anchor is free, so only the lock on the base can keep pacctl out.
cp /tmp/anchor /tmp/copy
# shellcheck disable=SC2086 # a command and its flags
$TARGET --json="$CONFIG" > /tmp/log 2>&1 &
pid=$!
until grep -q "open on" /tmp/log || ! kill -0 $pid; do
	sleep 0.1
done
step locked pacctl verify -b /two/base -k /two/key -a file:/tmp/copy
kill $pid || true
step target wait $pid
cat /tmp/log
step verify pacctl verify -b /two/base -k /two/key -a file:/tmp/anchor

# A store that one client writes, and the other then reads and shrinks.
mkdir -p /mnt
step fs_init pacfs init -k /one/key -a file:/tmp/fs /one/store
step fs_mount pacfs mount -k /one/key -a file:/tmp/fs /one/store /mnt
step fs_write sh -c 'cp /srv/image /mnt/large && echo text > /mnt/small && sync /mnt'
cp /tmp/fs /tmp/fs_copy
step fs_locked pacfs verify -k /two/key -a file:/tmp/fs_copy /two/store
step fs_unmount umount /mnt
step fs_move pacfs mount -k /two/key -a file:/tmp/fs /two/store /mnt
step fs_read cmp /srv/image /mnt/large
step fs_delete sh -c 'rm /mnt/large && sync /mnt && umount /mnt'
step fs_verify pacfs verify -k /one/key -a file:/tmp/fs /one/store
step fs_shrunk test "$(find /srv/store -name '*.data' | wc -l)" = 1
step end true
poweroff -f
