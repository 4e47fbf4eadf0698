BEGIN TRANSACTION;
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
INSERT INTO "events" VALUES(6,1,'signal.go','first','{"n":1}',1.79820360135303497313e+09);
INSERT INTO "events" VALUES(9,1,'process.cancel_requested','','{"source": "host_api", "reason": "not needed"}',1.79820360149690103529e+09);
CREATE TABLE grants (
        party TEXT NOT NULL,
        pid INTEGER NOT NULL REFERENCES processes (pid) ON DELETE CASCADE,
        PRIMARY KEY (party, pid)
    ) WITHOUT ROWID;
INSERT INTO "grants" VALUES('["agent", "chat", "main"]',6);
INSERT INTO "grants" VALUES('["agent", "chat", "main"]',7);
INSERT INTO "grants" VALUES('["agent", "chat", "main"]',8);
INSERT INTO "grants" VALUES('["agent", "chat", "main"]',9);
INSERT INTO "grants" VALUES('["agent", "chat", "main"]',11);
CREATE TABLE handles (
        pid INTEGER PRIMARY KEY REFERENCES processes (pid) ON DELETE CASCADE,
        digest TEXT NOT NULL,
        details TEXT NOT NULL,
        starter TEXT NOT NULL,
        wake_target TEXT,
        outcome TEXT
    );
INSERT INTO "handles" VALUES(6,'f77b3e2bb59a5fa96a81a760b70e10c2d593facf5fb7ecdbbc4747b0f63bd903','{"label": null, "definition": null, "signals": ["go"], "session": "chat", "caused_by": {}, "rerunnable": false}','["agent", "chat", "main"]',NULL,NULL);
INSERT INTO "handles" VALUES(7,'2108283bd4e8f23b8d5f798ef2db1bd3ba70d18fb29c0a5432d96c3aae93b493','{"label": "build", "definition": {"name": "ci"}, "signals": [], "session": "chat", "caused_by": {"occurrence_id": "o1"}, "rerunnable": false}','["agent", "chat", "main"]','["agent", "chat", "main"]','{"message":null,"value":{"passed":7}}');
INSERT INTO "handles" VALUES(8,'25d7ed09dfb19dd6e2d980116e0d107fbc6d4501b6e1830adcb8a4c995494ed3','{"label": null, "definition": {"name": "write_file"}, "signals": [], "session": "chat", "caused_by": {}, "rerunnable": false}','["agent", "chat", "main"]','["agent", "chat", "main"]','{"message":null,"value":{"bytes_written":2}}');
INSERT INTO "handles" VALUES(9,'bdf3fe6c3ddf1e0352d8e77b57463e9f470c1c940c84df0ece8c49a5d3fb49d0','{"label": null, "definition": null, "signals": [], "session": "chat", "caused_by": {}, "rerunnable": false}','["agent", "chat", "main"]','["agent", "chat", "main"]',NULL);
INSERT INTO "handles" VALUES(11,'d25ce518e9dc9abb3b54f293d4763455bbfe97f498f3f0eba1b17c77bce9177c','{"label": null, "definition": null, "signals": ["note"], "session": "chat", "caused_by": {}, "rerunnable": false}','["agent", "chat", "main"]','["agent", "chat", "main"]',NULL);
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO "meta" VALUES('oldest_writer',1);
INSERT INTO "meta" VALUES('pruned_at',1.7982036011676051616e+09);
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
INSERT INTO "processes" VALUES(1,'agent','failed','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','failed',1.7982036012470285892e+09,1.79820360125059819228e+09,8,'{"reason": "exited", "code": 3, "signal": null, "duration": 0.002801000000545173, "usage": {"cpu_seconds": 0.001905, "peak_memory_bytes": 3215360}, "sizes": [4, 4], "blocked": []}','"echo out; echo err >&2; exit 3"');
INSERT INTO "processes" VALUES(2,'agent','long','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','completed',1.79820360125145769112e+09,1.79820360125655913353e+09,1981,'{"reason": "exited", "code": 0, "signal": null, "duration": 0.004523728000094707, "usage": {"cpu_seconds": 0.001074, "peak_memory_bytes": 1712128}, "sizes": [8893, 0], "blocked": []}','["seq", "2000"]');
INSERT INTO "processes" VALUES(3,'agent','slow','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','failed',1.79820360125763821597e+09,1798203601.30931,0,'{"reason": "timeout", "code": 143, "signal": 15, "duration": 0.05103151700041053, "usage": {"cpu_seconds": 0.00271, "peak_memory_bytes": 3219456}, "sizes": [0, 0], "blocked": []}','"sleep 5"');
INSERT INTO "processes" VALUES(4,'agent','shell','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','shell','cancelled',1.79820360132226657865e+09,1.79820360132548689837e+09,0,'{"reason": "cancelled", "code": 129, "signal": 1, "duration": 0.0025388590001966804, "usage": {"cpu_seconds": 0.001117, "peak_memory_bytes": 1609728}, "sizes": [0, 0], "blocked": []}','"sh"');
INSERT INTO "processes" VALUES(5,'sub-agent','childs','63f3b861f4de3fa1','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','completed',1798203601.3407,1.79820360134385156636e+09,6,'{"reason": "exited", "code": 0, "signal": null, "duration": 0.0026711459995567566, "usage": {"cpu_seconds": 0.002085, "peak_memory_bytes": 3235840}, "sizes": [6, 0], "blocked": []}','"echo child"');
INSERT INTO "processes" VALUES(6,'agent','reader','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','completed',1.79820360134760856628e+09,1.79820360135450530054e+09,51,'{"reason": "exited", "code": 0, "signal": null, "duration": 0.006009192999954394, "usage": {"cpu_seconds": 0.002776, "peak_memory_bytes": 3350528}, "sizes": [51, 0], "blocked": []}','"head -n 1"');
INSERT INTO "processes" VALUES(7,'agent','ci',NULL,NULL,'external','completed',1.79820360145686984057e+09,1.79820360145746874812e+09,37,'{"reason": "exited", "code": 0, "signal": null, "duration": 0.0, "usage": {"cpu_seconds": null, "peak_memory_bytes": null}, "sizes": [0, 0], "blocked": []}','"build"');
INSERT INTO "processes" VALUES(8,'agent','written',NULL,'sample 00000000-0000-0000-0000-000000000000 1 100 1','tool','completed',1.79820360149055600163e+09,1.79820360149460458753e+09,44,'{"reason": "exited", "code": 0, "signal": null, "duration": 0.0, "usage": {"cpu_seconds": null, "peak_memory_bytes": null}, "sizes": [0, 0], "blocked": []}','"write_file"');
INSERT INTO "processes" VALUES(9,'agent','stopped','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','cancelled',1.7982036014954295159e+09,1.7982036014979805946e+09,0,'{"reason": "cancelled", "code": 143, "signal": 15, "duration": 0.001580251999257598, "usage": {"cpu_seconds": 0.001009, "peak_memory_bytes": 995328}, "sizes": [0, 0], "blocked": []}','"sleep 60"');
INSERT INTO "processes" VALUES(10,'agent','lost','c0f9ffadb824a7f9','sample 00000000-0000-0000-0000-000000000000 1 100 1','command','abandoned',1.79820360149860882762e+09,1.79820360150244832036e+09,-1,'{"reason": "sandbox_lost", "code": null, "signal": null, "duration": 0.0, "usage": {"cpu_seconds": null, "peak_memory_bytes": null}, "sizes": null, "blocked": []}','"echo last words; sleep 60"');
INSERT INTO "processes" VALUES(11,'agent','review',NULL,NULL,'external','running',1.7982036015018565655e+09,NULL,0,NULL,'"review"');
CREATE TABLE runs (party TEXT PRIMARY KEY, after_pid INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "runs" VALUES('["agent", "chat", "main"]',10);
CREATE TABLE sandboxes (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        holder TEXT NOT NULL,
        created_at REAL NOT NULL,
        details TEXT NOT NULL DEFAULT '{}'
    );
INSERT INTO "sandboxes" VALUES('c0f9ffadb824a7f9',NULL,'sample 00000000-0000-0000-0000-000000000000 1 100 1',1.79820360116783428197e+09,'{"runtime": "builtin", "policy": "sha256:3bcb5c8160aee844f1e2fecf824d0183d879bf79cc10530f8301f00d32c38397", "image": null, "workspace": null}');
CREATE TABLE scope_links (
        parent TEXT NOT NULL,
        label TEXT NOT NULL,
        child TEXT NOT NULL,
        PRIMARY KEY (parent, label)
    ) WITHOUT ROWID;
INSERT INTO "scope_links" VALUES('agent','helper','sub-agent');
CREATE INDEX processes_by_scope ON processes (scope);
CREATE INDEX running_processes ON processes (scope) WHERE status = 'running';
CREATE UNIQUE INDEX chosen_ids ON processes (scope, process_id) WHERE process_id IS NOT NULL;
CREATE INDEX pending_wakes ON handles (wake_target) WHERE wake_target IS NOT NULL;
CREATE INDEX grants_by_pid ON grants (pid);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('processes',11);
COMMIT;
PRAGMA user_version=1;
