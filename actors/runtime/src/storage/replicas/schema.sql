-- A group is listed once its owner has said that every agent is copied.
CREATE TABLE groups (owner INTEGER, root INTEGER, PRIMARY KEY (owner, root));
CREATE TABLE copies (
    id INTEGER PRIMARY KEY,
    owner INTEGER NOT NULL,
    root INTEGER NOT NULL,
    agent INTEGER NOT NULL,
    epoch INTEGER NOT NULL DEFAULT 0,
    -- The ids of the manifest's chunks, with spaces between, and when it was made.
    manifest TEXT,
    copied INTEGER,
    UNIQUE (owner, root, agent)
);
CREATE TABLE records (
    copy INTEGER REFERENCES copies ON DELETE CASCADE,
    seq INTEGER,
    at INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (copy, seq)
);
CREATE TABLE chunks (
    copy INTEGER REFERENCES copies ON DELETE CASCADE,
    id TEXT,
    bytes BLOB NOT NULL,
    PRIMARY KEY (copy, id)
);
