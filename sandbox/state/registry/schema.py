"""The registry's tables.

A keeper can outlive an upgrade, so a migration only adds. Append one to MIGRATIONS; never edit one
that was released. If older code could no longer write safely, raise `oldest_writer` in it too.
"""

MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    INSERT INTO meta VALUES ('oldest_writer', 1);

    CREATE TABLE sandboxes (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        holder TEXT NOT NULL,
        created_at REAL NOT NULL,
        details TEXT NOT NULL DEFAULT '{}'
    );

    CREATE TABLE processes (
        pid INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL,
        process_id TEXT,
        sandbox TEXT,
        holder TEXT,
        kind TEXT NOT NULL,
        status TEXT NOT NULL DEFAULT 'running',
        started_at REAL NOT NULL,
        ended_at REAL,
        stored_bytes INTEGER NOT NULL DEFAULT 0,
        ending TEXT,
        command TEXT NOT NULL
    );
    CREATE INDEX processes_by_scope ON processes (scope);
    CREATE INDEX running_processes ON processes (scope) WHERE status = 'running';
    CREATE UNIQUE INDEX chosen_ids ON processes (scope, process_id) WHERE process_id IS NOT NULL;

    CREATE TABLE scope_links (
        parent TEXT NOT NULL,
        label TEXT NOT NULL,
        child TEXT NOT NULL,
        PRIMARY KEY (parent, label)
    ) WITHOUT ROWID;

    CREATE TABLE handles (
        pid INTEGER PRIMARY KEY REFERENCES processes (pid) ON DELETE CASCADE,
        digest TEXT NOT NULL,
        details TEXT NOT NULL,
        starter TEXT NOT NULL,
        wake_target TEXT,
        outcome TEXT
    );
    CREATE INDEX pending_wakes ON handles (wake_target) WHERE wake_target IS NOT NULL;

    CREATE TABLE grants (
        party TEXT NOT NULL,
        pid INTEGER NOT NULL REFERENCES processes (pid) ON DELETE CASCADE,
        PRIMARY KEY (party, pid)
    ) WITHOUT ROWID;
    CREATE INDEX grants_by_pid ON grants (pid);

    CREATE TABLE events (
        pid INTEGER NOT NULL REFERENCES processes (pid) ON DELETE CASCADE,
        sequence INTEGER NOT NULL,
        type TEXT NOT NULL,
        id TEXT NOT NULL,
        payload TEXT NOT NULL,
        created_at REAL NOT NULL,
        PRIMARY KEY (pid, sequence),
        UNIQUE (pid, type, id)
    );

    CREATE TABLE runs (party TEXT PRIMARY KEY, after_pid INTEGER NOT NULL) WITHOUT ROWID;
    """,
    """
    CREATE TABLE held_files (
        path BLOB PRIMARY KEY,
        mode INTEGER,
        content BLOB,
        base_mode INTEGER,
        base_content BLOB,
        is_config INTEGER NOT NULL,
        folder TEXT NOT NULL
    );

    CREATE TABLE reviews (path BLOB PRIMARY KEY, digest TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE placeholders (
        sandbox TEXT NOT NULL,
        path BLOB NOT NULL,
        is_folder INTEGER NOT NULL,
        PRIMARY KEY (sandbox, path)
    ) WITHOUT ROWID;

    CREATE TABLE sandbox_tips (
        repository TEXT NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (repository, id)
    ) WITHOUT ROWID;

    CREATE TABLE own_tips (
        folder BLOB NOT NULL,
        branch BLOB NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (folder, branch)
    ) WITHOUT ROWID;

    CREATE TABLE own_states (path BLOB NOT NULL, digest TEXT NOT NULL, UNIQUE (path, digest));

    CREATE TABLE checked_out (
        path BLOB PRIMARY KEY,
        digest TEXT NOT NULL,
        checkout BLOB NOT NULL
    ) WITHOUT ROWID;
    """,
    """
    CREATE TABLE snapshots (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        used_at REAL NOT NULL
    ) WITHOUT ROWID;

    ALTER TABLE sandboxes ADD COLUMN site TEXT;
    """,
)
VERSION = len(MIGRATIONS)
