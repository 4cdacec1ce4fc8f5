"""The system calls that a container may make. Any other fails with ENOSYS."""

import base64
import ctypes
import errno
import os
import socket
import stat
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

from hutch.worker.sandbox.oci.targets import COPYING_UP
from hutch.worker.sandbox.oci.writes import CHANGING_NAMES
from hutch.worker.sandbox.runtime import Nesting
from hutch.worker.system.linux import descriptor, memory_file

RENAMES = ("rename", "renameat", "renameat2")
LINKS = ("link", "linkat")
EXECS = ("execve", "execveat")
WAIT = "wait4"
ALLOCATE = "fallocate"
CHOWNS = {"chown": 1, "fchown": 1, "lchown": 1, "fchownat": 2}
"""For each, which argument is the owner. The group follows it."""
CHMODS = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}
CREATIONS = {"creat": 1, "mknod": 1, "mknodat": 2, "open": 2, "openat": 3}
"""For each, which argument is the mode. For `open` and `openat`, the flags precede it."""
SET_ID = stat.S_ISUID | stat.S_ISGID
CREATING = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
_OPENS = ("open", "openat")
_SET_FILE_FLAGS = 0x40086602

# Left out on purpose: mounts, namespaces, modules, keyrings, bpf, perf, io_uring, userfaultfd.
_ALLOWED = """
accept accept4 access adjtimex alarm arch_prctl bind brk cachestat capget capset chdir chmod chown
chroot clock_getres clock_gettime clock_nanosleep close close_range connect copy_file_range creat
dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd
eventfd2 execve execveat exit exit_group faccessat faccessat2 fadvise64 fallocate fchdir fchmod
fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fork fremovexattr
fsetxattr fstat fstatfs fsync ftruncate futex futex_requeue futex_wait futex_waitv futex_wake
futimesat get_mempolicy get_robust_list get_thread_area getcpu getcwd getdents getdents64 getegid
geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid getpriority getrandom
getresgid getresuid getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday getuid
getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy
io_getevents io_pgetevents io_setup io_submit ioctl ioprio_get ioprio_set kill landlock_add_rule
landlock_create_ruleset landlock_restrict_self lchown lgetxattr link linkat listen listxattr
llistxattr lremovexattr lseek lsetxattr lstat madvise map_shadow_stack membarrier memfd_create
mincore mkdir mkdirat mknod mknodat mlock mlock2 mlockall mmap mprotect mq_getsetattr mq_notify
mq_open mq_timedreceive mq_timedsend mq_unlink mremap mseal msgctl msgget msgrcv msgsnd msync
munlock munlockall munmap nanosleep newfstatat open openat openat2 pause personality pidfd_open
pidfd_send_signal pipe pipe2 pkey_alloc pkey_free pkey_mprotect poll ppoll prctl pread64 preadv
preadv2 prlimit64 process_vm_readv process_vm_writev pselect6 ptrace pwrite64 pwritev pwritev2 read
readahead readlink readlinkat readv recvfrom recvmmsg recvmsg removexattr rename renameat renameat2
restart_syscall rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn
rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min
sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp select semctl
semget semop semtimedop sendfile sendmmsg sendmsg sendto set_robust_list set_thread_area
set_tid_address setfsgid setfsuid setgid setgroups setitimer setpgid setpriority setregid setresgid
setresuid setreuid setrlimit setsid setsockopt setuid setxattr shmat shmctl shmdt shmget shutdown
sigaltstack signalfd signalfd4 socketpair splice stat statfs statx symlink symlinkat sync
sync_file_range syncfs sysinfo tee tgkill time timer_create timer_delete timer_getoverrun
timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill truncate
umask uname unlink unlinkat utime utimensat utimes vfork wait4 waitid write writev
"""
_NESTING = {
    Nesting.MOUNTS: "mount pivot_root sethostname umount2",
    Nesting.CONTAINERS: "fsconfig fsmount fsopen mount_setattr move_mount open_tree setdomainname "
    "setns",
}
_NEW_NAMESPACES = 0x7E020000
_NEW_CGROUP = 0x02000000
"""Never allowed: in such a namespace, root could mount its own cgroup and raise its limits."""
# Not AF_VSOCK, which leaves a virtual machine whatever the network namespace.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)

_ACTIONS = {"SCMP_ACT_ALLOW": 0x7FFF0000, "SCMP_ACT_NOTIFY": 0x7FC00000}
_OPERATORS = {
    "SCMP_CMP_NE": 1,
    "SCMP_CMP_LT": 2,
    "SCMP_CMP_EQ": 4,
    "SCMP_CMP_GE": 5,
    "SCMP_CMP_MASKED_EQ": 7,
}

Profile = dict[str, Any]


def profile(
    notified: Sequence[str],
    id_count: int | None = None,
    *,
    with_waits: bool = False,
    guards_set_id: bool = False,
    with_copy_ups: bool = False,
    with_writes: bool = False,
    nesting: Nesting = Nesting.NONE,
) -> Profile:
    """The filter in the words of the OCI specification.

    With `id_count`, a change of owner to an id from there up is notified too. `with_waits` adds the
    call with which an init collects its children. `guards_set_id` allows no call that could set
    a setuid or setgid bit, and notifies those calls. `with_copy_ups` adds the calls that
    can change an existing file, and `with_writes` also those that make or remove one.
    """
    if with_writes:
        notified, with_copy_ups = (*notified, *CHANGING_NAMES), True
    conditional = {*notified, *(CHOWNS if id_count else ()), *([WAIT] if with_waits else ())}
    # A filter cannot see the mode of `openat2`. Programs fall back to `openat`.
    refused = {"openat2"} if guards_set_id else set()
    with_modes = {*(CHMODS | CREATIONS if guards_set_id else ())}
    if with_copy_ups:
        notified = sorted({*notified, *COPYING_UP} - {*_OPENS, "ioctl", "fchown", *refused})
        with_modes = {*with_modes, *_OPENS} - {*notified}
        conditional |= COPYING_UP
    conditional |= with_modes | refused
    allow = "SCMP_ACT_ALLOW"
    allowed = _ALLOWED + " ".join(names for level, names in _NESTING.items() if nesting >= level)
    refused_flags = _NEW_CGROUP if nesting else _NEW_NAMESPACES
    flags = {"index": 0, "value": refused_flags, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"}
    rules: list[dict[str, Any]] = [
        {
            "names": [name for name in allowed.split() if name not in conditional],
            "action": allow,
        },
        {"names": ["clone", "unshare"] if nesting else ["clone"], "action": allow, "args": [flags]},
    ]
    for family in _FAMILIES:
        argument = {"index": 0, "value": int(family), "op": "SCMP_CMP_EQ"}
        rules.append({"names": ["socket"], "action": allow, "args": [argument]})
    if id_count and not with_copy_ups:
        rules += _owner_rules(id_count)
    for name in sorted(with_modes):
        rules += _mode_rules(name, guards_set_id, with_copy_ups, with_writes)
    if with_waits:
        rules += _notified_for(WAIT, 2, os.WNOHANG)
    if with_copy_ups:
        rules += [*_notified_for("ioctl", 1, _SET_FILE_FLAGS), *_fchown_rules(id_count)]
    if notified:
        rules.append({"names": list(notified), "action": "SCMP_ACT_NOTIFY"})
    return {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": errno.ENOSYS, "syscalls": rules}


def _owner_rules(id_count: int) -> list[dict[str, Any]]:
    cases = (("ALLOW", "LT", "LT"), ("NOTIFY", "LT", "GE"), ("NOTIFY", "GE"))
    return [
        {
            "names": [name],
            "action": f"SCMP_ACT_{action}",
            "args": [
                {"index": index, "value": id_count, "op": f"SCMP_CMP_{operator}"}
                for index, operator in enumerate(operators, owner)
            ],
        }
        for name, owner in CHOWNS.items()
        for action, *operators in cases
    ]


def _fchown_rules(id_count: int | None) -> Iterator[dict[str, Any]]:
    """`crun exec` changes the owner of the standard streams before it hands the listener over."""
    standard = {"index": 0, "value": 3, "op": "SCMP_CMP_LT"}
    others = standard | {"op": "SCMP_CMP_GE"}
    yield {"names": ["fchown"], "action": "SCMP_ACT_NOTIFY", "args": [others]}
    for rule in _owner_rules(id_count or 1 << 32):
        if rule["names"] == ["fchown"]:
            yield rule | {"args": [standard, *rule["args"]]}


def _notified_for(name: str, index: int, value: int) -> Iterator[dict[str, Any]]:
    for action, operator in (("ALLOW", "NE"), ("NOTIFY", "EQ")):
        argument = {"index": index, "value": value, "op": f"SCMP_CMP_{operator}"}
        yield {"names": [name], "action": f"SCMP_ACT_{action}", "args": [argument]}


def _mode_rules(
    name: str, guards_set_id: bool, with_copy_ups: bool, with_writes: bool
) -> Iterator[dict[str, Any]]:
    """No two rules overlap, so the order in which libseccomp tries them does not matter."""
    index, flag_mask = (CHMODS | CREATIONS)[name], 0
    if name in _OPENS:
        flag_mask |= CREATING if guards_set_id else 0
        flag_mask |= os.O_ACCMODE | os.O_EXCL if with_copy_ups else 0
        flag_mask |= os.O_CREAT if with_writes else 0
    for flags in _subsets(flag_mask):
        # Unless `open` creates a file, its mode may be any number.
        mode_mask = SET_ID if guards_set_id and (flags & CREATING or name not in _OPENS) else 0
        copies_up = flags & os.O_ACCMODE and not flags & os.O_EXCL
        is_heard = copies_up or (with_writes and flags & (os.O_ACCMODE | os.O_CREAT))
        for mode in _subsets(mode_mask):
            tests = [
                {"index": at, "value": mask, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"}
                for at, mask, value in ((index - 1, flag_mask, flags), (index, mode_mask, mode))
                if mask
            ]
            action = "SCMP_ACT_NOTIFY" if mode or is_heard else "SCMP_ACT_ALLOW"
            yield {"names": [name], "action": action, "args": tests}


def _subsets(mask: int) -> Iterator[int]:
    return map(sum, product(*((0, 1 << n) for n in range(mask.bit_length()) if mask >> n & 1)))


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def number_of(name: str) -> int:
    """Negative for a call that this architecture lacks."""
    return int(_library().seccomp_syscall_resolve_name(name.encode()))


def compiled(rules: Profile) -> str:
    """The filter as base64 of a BPF program, which spares crun compiling it for each container."""
    library = _library()
    context = ctypes.c_void_p(library.seccomp_init(0x00050000 | errno.ENOSYS))
    library.seccomp_attr_set(context, 8, 2)  # A binary tree instead of a list.
    for rule in rules["syscalls"]:
        tests = [
            _Comparison(
                each["index"], _OPERATORS[each["op"]], each["value"], each.get("valueTwo", 0)
            )
            for each in rule.get("args", ())
        ]
        array = (_Comparison * len(tests))(*tests)
        for number in map(number_of, rule["names"]):
            if number >= 0:
                action = _ACTIONS[rule["action"]]
                library.seccomp_rule_add_array(context, action, number, len(tests), array)
    with descriptor(memory_file("filter")) as program:
        failed = library.seccomp_export_bpf(context, program)
        library.seccomp_release(context)
        if failed:
            raise OSError(-failed, "the seccomp filter does not compile")
        return base64.b64encode(os.pread(program, 1 << 20, 0)).decode()
