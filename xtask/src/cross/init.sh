#!/bin/busybox sh
# The guest's first process. It runs each program in /tests on the whole machine, and again in a
# cpuset that has two CPUs of node 0, two of node 1, and the memory of node 0 alone.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup

cd /sys/fs/cgroup
echo +cpu +cpuset >cgroup.subtree_control
mkdir whole cpuset
echo 2-5 >cpuset/cpuset.cpus
echo 0 >cpuset/cpuset.mems

# The ignored tests are those that need this guest.
export PATH=/bin RUST_BACKTRACE=0 CONCRT_TEST_GUEST=1
failures=
for group in whole cpuset; do
    echo $$ >$group/cgroup.procs || failures="$failures $group"
    for test in /tests/*; do
        echo "guest: $test in $group"
        $test --include-ignored --test-threads=2 --color=never $(cat /arguments) || failures="$failures $test($group)"
    done
done
if [ -z "$failures" ]; then echo "guest: every test passed"; else echo "guest: FAILED$failures"; fi
poweroff -f
