"""Which settings of a repository's git config may reach the host without approval.

A harmless setting cannot run a program, point git at other config, hooks or files, send
credentials elsewhere or weaken a check. Whatever is not listed here is risky.
"""

import re
import shlex
from collections.abc import Callable

from fumehood.runtimes.git.config_syntax import split_key

# Names by section, harmless with any value that is not an option. `section.*` has a subsection.
# Some that look harmless are left out on purpose: `rebase.instructionFormat` can add `exec`
# lines, `commit.template` copies a file into a commit, and `help.autoCorrect` runs a guess.
_NAMES = {
    "add": "ignoreerrors ignore-errors",
    "am": "keepcr threeway messageid",
    "apply": "ignorewhitespace whitespace",
    "author": "name email",
    "blame": """blankboundary coloring date markignoredlines markunblamablelines showemail
        showroot""",
    "branch": "autosetupmerge autosetuprebase",
    "branch.*": """merge rebase gh-merge-base vscode-merge-base github-pr-base-branch
        github-pr-owner-number gk-merge-base gk-merge-target gk-last-accessed gk-last-modified""",
    "checkout": "defaultremote guess thresholdforparallelism workers",
    "clean": "requireforce",
    "clone": "defaultremotename filtersubmodules rejectshallow",
    "column": "branch clean status tag ui",
    "commit": "cleanup gpgsign status verbose",
    "commitgraph": "changedpaths changedpathsversion generationversion maxnewfilters "
    "readchangedpaths",
    "committer": "name email",
    "core": """abbrev autocrlf bigfilethreshold checkroundtripencoding checkstat commitgraph
        compression deltabasecachelimit eol filemode filesreflocktimeout fscache fsync fsyncmethod
        fsyncobjectfiles hidedotfiles ignorecase ignorestat logallrefupdates longpaths
        loosecompression multipackindex notesref packedgitlimit packedgitwindowsize
        packedrefstimeout precomposeunicode preloadindex quotepath safecrlf sparsecheckout
        sparsecheckoutcone splitindex symlinks trustctime untrackedcache warnambiguousrefs""",
    "diff": """algorithm autorefreshindex colormoved colormovedws context dirstat dstprefix
        ignoresubmodules indentheuristic interhunkcontext mnemonicprefix noprefix relative
        renamelimit renames srcprefix statgraphwidth statnamewidth submodule suppressblankempty
        wordregex wserrorhighlight""",
    "diff.*": "algorithm binary funcname wordregex xfuncname",
    "difftool": "trustexitcode",
    "fastimport": "unpacklimit",
    "feature": "experimental manyfiles",
    "fetch": """all negotiationalgorithm output parallel prune prunetags recursesubmodules
        showforcedupdates unpacklimit writecommitgraph""",
    "format": """coverfromdescription coverletter encodeemailheaders filenamemaxlength
        forceinbodyfrom noprefix notes numbered pretty signature signoff subjectprefix thread
        useautobase""",
    "gc": """aggressivedepth aggressivewindow auto autodetach autopacklimit bigpackthreshold
        cruftpacks logexpiry maxcruftsize packrefs pruneexpire reflogexpire reflogexpireunreachable
        rerereresolved rerereunresolved worktreepruneexpire writecommitgraph""",
    "gc.*": "reflogexpire reflogexpireunreachable",
    "gitflow.*": "master main develop feature bugfix release hotfix support versiontag",
    "grep": "column extendedregexp fallbacktonoindex fullname linenumber patterntype threads",
    "gui": """blamehistoryctx commitmsgwidth copyblamethreshold diffcontext displayuntracked
        encoding fastcopyblame matchtrackingbranch pruneduringfetch trustmtime""",
    "http": "lowspeedlimit lowspeedtime maxrequests minsessions postbuffer version",
    "i18n": "commitencoding logoutputencoding",
    "index": "recordendofindexentries recordoffsettable skiphash sparse threads version",
    "init": "defaultbranch defaultobjectformat defaultrefformat",
    "interactive": "singlekey",
    "lfs": """activitytimeout allowincompletepush basictransfersonly concurrenttransfers
        dialtimeout fetchexclude fetchinclude fetchrecentalways fetchrecentcommitsdays
        fetchrecentrefsdays fetchrecentremoterefs forceprogress keepalive largefilewarning
        lockignoredfiles locksverify pruneoffsetdays pruneverifyremotealways
        repositoryformatversion setlockablereadonly skipdownloaderrors tlstimeout tustransfers""",
    "lfs.*": "activitytimeout batchsize contenttype locksverify maxretries maxretrydelay "
    "maxverifies",
    "log": """abbrevcommit date decorate diffmerges excludedecoration follow graphcolors
        initialdecorationset mailmap showroot""",
    "mailinfo": "scissors",
    "maintenance": "auto autodetach strategy",
    "maintenance.*": "auto enabled schedule",
    "merge": """autostash branchdesc conflictstyle defaulttoupstream directoryrenames ff log
        renamelimit renames renormalize stat suppressdest verbosity""",
    "mergetool": "hideresolved keepbackup keeptemporaries writetotemp",
    "notes": "displayref mergestrategy rewritemode rewriteref",
    "notes.*": "amend mergestrategy rebase",
    "pack": """allowpackreuse compression deltacachelimit deltacachesize depth indexversion
        packsizelimit threads usebitmaps usesparse window windowmemory writebitmaphashcache
        writebitmaplookuptable writereverseindex""",
    "protocol": "version",
    "pull": "autostash ff rebase",
    "push": "autosetupremote default followtags negotiate recursesubmodules usebitmaps "
    "useforceifincludes",
    "rebase": """abbreviatecommands autosquash autostash backend forkpoint maxlabellength
        missingcommitscheck rebasemerges reschedulefailedexec stat updaterefs""",
    "receive": "autogc denynonfastforwards unpacklimit",
    "remote.*": """fetch followremotehead gh-resolved glab-resolved mirror partialclonefilter
        promisor prune prunetags push skipdefaultupdate skipfetchall""",
    "repack": "packkeptobjects updateserverinfo usedeltabaseoffset writebitmaps",
    "rerere": "autoupdate enabled",
    "revert": "reference",
    "sparse": "expectfilesoutsideofpatterns",
    "splitindex": "maxpercentchange sharedindexexpire",
    "stash": "index showincludeuntracked showpatch showstat",
    "status": """aheadbehind branch displaycommentprefix relativepaths renamelimit renames short
        showstash showuntrackedfiles submodulesummary""",
    "submodule": "active fetchjobs propagatebranches recurse",
    "submodule.*": "active branch fetchrecursesubmodules ignore shallow",
    "tag": "forcesignannotated gpgsign",
    "transfer": "unpacklimit",
    "user": "name email useconfigonly",
    "worktree": "guessremote userelativepaths",
}
_ANY_NAME = frozenset({"advice", "color", "color.*", "pretty"})

_BOOLEAN = r"(?i)true|false|yes|no|on|off|[01]"
_FIELD = r"-?[\w:*.=-]+"
# Keys that are harmless with these values only.
_VALUES = {
    "blame.ignorerevsfile": r"(?!.*\.\.)[\w.][\w./-]*",
    "branch.sort": _FIELD,
    "branch.*.description": r"(?s).*",
    "branch.*.mergeoptions": r"(?: *--(?:no-)?(?:ff|ff-only|commit|squash|log|stat|edit))* *",
    "core.bare": _BOOLEAN,
    "core.commentchar": r"auto|[#;@!$%^&|:]",
    "core.fsmonitor": "false",
    "core.repositoryformatversion": "[01]",
    "core.sharedrepository": "[01]|false|true|umask|group",
    "core.whitespace": r"[\w,= -]*",
    "extensions.compatobjectformat": "sha1|sha256",
    "extensions.objectformat": "sha1|sha256",
    "extensions.preciousobjects": _BOOLEAN,
    "extensions.refstorage": "files|reftable",
    "extensions.relativeworktrees": _BOOLEAN,
    "extensions.worktreeconfig": _BOOLEAN,
    "filter.lfs.clean": "git-lfs clean (?:-- )?%f",
    "filter.lfs.process": "git-lfs filter-process(?: --skip)?",
    "filter.lfs.required": _BOOLEAN,
    "filter.lfs.smudge": "git-lfs smudge (?:--skip )?(?:-- )?%f",
    "lfs.*.access": "basic|none",
    "pull.octopus": "octopus",
    "pull.twohead": "ort|recursive|resolve",
    "remote.*.tagopt": "--(?:no-)?tags",
    "submodule.*.update": "checkout|rebase|merge|none",
    "tag.sort": _FIELD,
    "user.signingkey": r"(?:0x)?[0-9A-Fa-f]{8,64}!?",
    "versionsort.suffix": _FIELD,
}
# Keys whose value may be an address. Git accepts one wherever it accepts a remote's name.
_ADDRESSES = frozenset(
    {
        *("remote.*.url", "remote.*.pushurl", "remote.*.lfsurl", "remote.*.lfspushurl"),
        *("remote.pushdefault", "branch.*.remote", "branch.*.pushremote", "submodule.*.url"),
        *("extensions.partialclone", "lfs.url", "lfs.pushurl"),
    }
)
_HOST = r"(?:\w[\w.~%+=:!$&*,;@-]{0,1024}@)?(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_SCHEME = r"(?:https?|ftps?|git|ssh|git\+ssh|ssh\+git)"
_ADDRESS = rf"{_SCHEME}://{_HOST}(?::\d*)?(?:/(?!-).*)?|file:///.*|(?:\.{{0,2}}|~[\w.-]*)/.*"

# The commands that an alias may run, each with its harmless short options.
_ALIAS_COMMANDS = {
    "add": "ANfnpuv",
    "blame": "CMbceflnstw",
    "branch": "DMadfmrtuv",
    "checkout": "Bbfmpqt",
    "cherry": "v",
    "cherry-pick": "emnsx",
    "clean": "Xdfinqx",
    "commit": "CSacemnpqsv",
    "count-objects": "Hv",
    "describe": "",
    "diff": "BCMRUbpuw",
    "fetch": "Pfnpqtv",
    "for-each-ref": "",
    "grep": "ABCEFHIPcehilnvw",
    "log": "CGMSgimnpuw",
    "ls-files": "cdimostuvz",
    "ls-tree": "dlrt",
    "merge": "emnqv",
    "merge-base": "a",
    "mv": "fknv",
    "pull": "npqrtv",
    "push": "dfnquv",
    "rebase": "imqrv",
    "reflog": "n",
    "remote": "v",
    "reset": "Npq",
    "restore": "SWpqs",
    "rev-list": "n",
    "rev-parse": "q",
    "revert": "emn",
    "rm": "fnqr",
    "shortlog": "cens",
    "show": "CMpqsw",
    "show-branch": "ar",
    "show-ref": "ds",
    "stash": "akmpqu",
    "status": "bsuvz",
    "switch": "Ccdfmqt",
    "tag": "adflmns",
    "whatchanged": "np",
    "worktree": "v",
}
# These two commands can write config or arbitrary files, so only these sub-commands are harmless.
_ALIAS_ARGUMENTS = {"remote": {"show", "update"}, "worktree": {"list"}}
# Git accepts any unique prefix of a long option, so none here may be a prefix of a risky one.
_ALIAS_OPTIONS = """abbrev abbrev-commit abbrev-ref abort after all allow-empty always amend
    annotate author autosquash autostash before boundary branch branches cached check cherry-pick
    color color-moved color-words contains continue count create date date-order decorate delete
    depth detach diff-filter dirty dry-run edit email exclude-standard ff ff-only first-parent fixup
    follow follow-tags force force-if-includes force-with-lease format full-history graph grep hard
    heading ignore-all-space ignore-case ignore-space-change ignored include-untracked
    intent-to-add interactive keep keep-index left-right line-number list long max-count merged
    merges message mixed name-only name-status numbered numstat oneline onto others patch
    patch-with-stat patience points-at porcelain pretty prune quiet rebase rebase-merges
    recurse-submodules relative-date remotes reset-author reuse-message reverse root set-upstream
    short shortstat show-current show-toplevel signoff simplify-by-decoration since skip soft sort
    source squash staged stat summary tags topo-order track unified until untracked-files update
    update-refs verbose verify word-diff worktree"""
_MAX_CHECKED = 4096  # characters of an alias or an address


def is_harmless(key: str, value: str | None, is_inner_folder: Callable[[str], bool]) -> bool:
    """Whether a canonical key may gain or lose `value` on the host without approval.

    `is_inner_folder` says whether a value of `core.worktree` names a folder of the workspace.
    """
    section, subsection, name = split_key(key)
    if subsection is not None and not _is_plain_subsection(subsection):
        return False
    group, kind = _group(key), f"{_group(key)}.{name}"
    if pattern := _VALUES.get(kind if section != "filter" else key):
        return pattern == _BOOLEAN if value is None else bool(re.fullmatch(pattern, value))
    if group in _ANY_NAME or name in _NAMES.get(group, "").split():
        # Refuse a value that looks like an option: git passes some values on to its subcommands.
        return value is None or not re.match(r"\s*-(?!\d+\Z)", value)
    if not value:
        return False
    if kind in _ADDRESSES:
        return _is_plain_address(value)
    if group == "alias":
        return _is_plain_alias(value)
    if group == "remotes":
        return all(_is_plain_address(remote) for remote in value.split())
    return key == "core.worktree" and is_inner_folder(value)


def names_address(key: str) -> bool:
    """Whether the value of a canonical key is a place that git connects to."""
    return f"{_group(key)}.{split_key(key)[2]}" in _ADDRESSES or _group(key) == "remotes"


def _group(key: str) -> str:
    section, subsection, _ = split_key(key)
    return section if subsection is None else f"{section}.*"


def _is_plain_subsection(subsection: str) -> bool:
    """Whether a subsection is safe as an argument or a path.

    Git uses a remote's name as an argument, and a submodule's name as a path.
    """
    is_odd = re.search(r"\A(?:[-/]|[\w+.-]*::|\Z)|[\0-\x1f\x7f]", subsection)
    return not is_odd and ".." not in re.split(r"[/\\]", subsection)


def _is_plain_address(value: str) -> bool:
    """Whether git connects to an address with no helper program and no injected ssh option."""
    if len(value) > _MAX_CHECKED or re.search(r"[\0-\x1f\x7f]|%0[0aAdD]", value):
        return False
    if re.fullmatch(_ADDRESS, value):
        return True
    if ":" not in value:
        return bool(re.match(r"[\w.~]", value))  # a relative path, or a remote's name
    is_helper = "://" in value or re.match(r"[\w+.-]*::", value)
    scp_like = r"(?:\w[\w.+-]*@)?(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\]):(?!-).*"
    return not is_helper and bool(re.fullmatch(scp_like, value))


def _is_plain_alias(value: str) -> bool:
    """Whether an alias is one of git's own commands, with only options known to be harmless."""
    if len(value) > _MAX_CHECKED or "\\" in value:  # git and shlex differ on backslashes
        return False
    try:
        command, *arguments = shlex.split(value)
    except ValueError:
        return False
    return command in _ALIAS_COMMANDS and all(_is_plain_argument(command, a) for a in arguments)


def _is_plain_argument(command: str, argument: str) -> bool:
    if argument.startswith("--"):
        option = argument[2:].partition("=")[0].removeprefix("no-")
        return argument == "--" or option in _ALIAS_OPTIONS.split()
    if argument.startswith("-"):
        return set(argument[1:]) <= set(_ALIAS_COMMANDS[command] + "0123456789")
    if command in _ALIAS_ARGUMENTS:
        return argument in _ALIAS_ARGUMENTS[command]
    # An alias may name a remote, but not an address.
    return command not in ("fetch", "pull", "push") or bool(re.fullmatch(r"\w[\w./-]*", argument))
