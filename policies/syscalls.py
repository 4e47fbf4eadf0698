"""System calls by name, for x86_64 and aarch64. A runtime skips a name that it does not know."""

_ALLOWED = {
    "descriptors": """
        close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync flock
        fsync ftruncate lseek pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read
        readahead readv sendfile splice sync sync_file_range syncfs tee vmsplice write writev
        io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit""",
    "paths": """
        access chdir chown faccessat faccessat2 fchdir fchown fchownat fstat fstatfs futimesat
        getcwd getdents getdents64 lchown link linkat lstat mkdir mkdirat name_to_handle_at
        newfstatat readlink readlinkat rename renameat renameat2 rmdir stat statfs statx symlink
        symlinkat truncate umask unlink unlinkat utime utimensat utimes
        chmod creat fchmod fchmodat fchmodat2 mknod mknodat open openat openat2""",
    "attributes": """
        fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr
        lremovexattr lsetxattr removexattr setxattr""",
    "waiting": """
        epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2
        futex futex_requeue futex_wait futex_waitv futex_wake inotify_add_watch inotify_init
        inotify_init1 inotify_rm_watch pause poll ppoll pselect6 restart_syscall select""",
    "memory": """
        brk get_mempolicy madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2
        mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free
        pkey_mprotect remap_file_pages""",
    "processes": """
        arch_prctl execve execveat exit exit_group fork get_robust_list getpgid getpgrp getpid
        getppid getrlimit getrusage getsid gettid pidfd_open prctl rseq set_robust_list
        set_tid_address setpgid setrlimit setsid vfork wait4 waitid""",
    "debugging": "process_vm_readv process_vm_writev ptrace",
    "identity": """
        capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid
        setfsuid setgid setgroups setregid setresgid setresuid setreuid setuid""",
    "confining oneself": """
        landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp""",
    "scheduling": """
        getcpu getpriority ioprio_get ioprio_set sched_get_priority_max sched_get_priority_min
        sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
        sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield
        setpriority""",
    "signals": """
        kill pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo
        rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd
        signalfd4 tgkill tkill""",
    "time": """
        alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep
        setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
        timerfd_create timerfd_gettime timerfd_settime times""",
    "sockets": """
        accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg
        recvmsg sendmmsg sendmsg sendto setsockopt shutdown""",
    "ipc": """
        mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget
        msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget""",
    "system": "getrandom sysinfo uname",
}

# These fail with EPERM, which is clearer than the ENOSYS that unlisted calls get.
_FORBIDDEN = {
    "mounts and namespaces": """
        fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree pivot_root
        setns umount2 unshare""",
    "shared with the host": """
        acct add_key adjtimex clock_adjtime clock_settime delete_module finit_module init_module
        ioperm iopl kexec_file_load kexec_load keyctl open_by_handle_at quotactl reboot
        request_key setdomainname sethostname settimeofday swapoff swapon syslog""",
    "wide doors into the kernel": """
        bpf io_uring_enter io_uring_register io_uring_setup kcmp perf_event_open pidfd_getfd
        userfaultfd""",
}

ALLOWED = tuple(sorted(" ".join(_ALLOWED.values()).split()))
FORBIDDEN = tuple(sorted(" ".join(_FORBIDDEN.values()).split()))

# Libraries try these unasked and do without them, so a refusal explains no failure.
PROBES = ("clone3", "io_uring_enter", "io_uring_register", "io_uring_setup", "kcmp", "pidfd_getfd")
