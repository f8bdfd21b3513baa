-- Each agent's events as JSON, numbered from 1 with no gaps. SQLite has no checksums of its own.
-- A repair tells these tables apart by the number and types of their columns.
CREATE TABLE records (
    agent INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    at INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (agent, seq)
) WITHOUT ROWID;

-- The directory, but for what is on the shelf. `version` is the number of records held here: 0 for another node's agent.
CREATE TABLE agents (
    id INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    busy INTEGER NOT NULL,
    summary TEXT
);

-- A cache of folded state. Only the release that wrote one reads it.
CREATE TABLE checkpoints (
    agent INTEGER PRIMARY KEY,
    release TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    state TEXT NOT NULL
);

CREATE TABLE facts (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
