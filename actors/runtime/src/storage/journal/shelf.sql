-- The rows of families that have long been asleep, which a start does not read. One in `agents` overrides one here.
-- `folder` is the user's folder of a root, and `active` the time of the agent's last change.
CREATE TABLE shelf (
    id INTEGER NOT NULL UNIQUE,
    version INTEGER NOT NULL,
    root INTEGER NOT NULL,
    active INTEGER NOT NULL,
    name TEXT NOT NULL,
    cwd TEXT NOT NULL,
    folder TEXT,
    summary TEXT NOT NULL
);
CREATE INDEX shelf_by_root ON shelf (root, active);
CREATE INDEX shelf_by_name ON shelf (name);
CREATE INDEX shelf_by_cwd ON shelf (cwd);
CREATE INDEX shelf_roots ON shelf (active) WHERE folder IS NOT NULL;
CREATE INDEX shelf_roots_by_folder ON shelf (folder, active) WHERE folder IS NOT NULL;

-- Sums over the shelf, for each node's agents in each bucket.
CREATE TABLE tallies (
    node INTEGER NOT NULL,
    bucket INTEGER NOT NULL,
    agents INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    stopped INTEGER NOT NULL,
    kernels INTEGER NOT NULL,
    digest INTEGER NOT NULL,
    PRIMARY KEY (node, bucket)
) WITHOUT ROWID;
