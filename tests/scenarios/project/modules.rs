//! The project's modules in the kernel: they can be imported under any name, and are never stale.

use super::*;

#[test]
fn the_projects_modules_win_an_import_and_the_preloaded_names_come_back() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    stage.exec("lead", "import tools, rlm.harness; from history import search; from prime_agent.runtime import list_children");
    for file in ["tools.py", "history/__init__.py", "history/store.py", "skills/cooking.py", "mcp.py"] {
        write(stage.work.join(file), "MINE = 1");
    }
    let imports = "import tools, history.store, skills.cooking, mcp; tools.MINE + history.store.MINE + skills.cooking.MINE + mcp.MINE";
    assert_eq!(stage.exec("lead", imports), "4");
    stage.exec("lead", "del tools, rlm");
    assert_eq!(
        stage.exec("lead", "callable(tools.call), callable(rlm), callable(skills.read)"),
        "(True, True, True)"
    );
    assert!(stage.exec("lead", "help(rlm)").has("child.merge()").len() < 2_000);
}

#[test]
fn an_edit_reaches_importers_instances_and_imported_names() {
    let stage = Stage::new();
    let shop = "RATE = 1\nDRY_RUN = False\nclass Cart:\n    def size(self): return 1\ndef price(): return 1\ndef old(): pass\n";
    write(stage.work.join("shop.py"), shop);
    write(stage.work.join("till.py"), "from shop import RATE\nTOTAL = RATE * 10\n");
    lead(&stage, &[], &[]);
    // The edit comes in the cell of the import, and keeps the file's size.
    let first = "import shop, till; from shop import RATE as rate, price, Cart; cart, held, one = Cart(), [price], 1; shop.DRY_RUN = True
edit('shop.py', '1', '2', replace_all=True); edit('shop.py', 'old', 'new')";
    stage.exec("lead", first).has("matches replaced: 3").lacks("done");

    let look = "rate, price(), held[0](), cart.size(), till.TOTAL, one, shop.DRY_RUN, hasattr(shop, 'old')";
    stage
        .exec("lead", look)
        .has("(2, 2, 2, 2, 20, 1, True, False)")
        .has("Reloaded after a change on disk: shop, till.");
    write(stage.work.join("shop.py"), "def price(:");
    stage.exec("lead", "price()").has("still has the old code of shop").has("SyntaxError");
    write(stage.work.join("shop.py"), shop.replace('1', "3"));
    stage.exec("lead", look).has("(3, 3, 3, 3, 30, 1, True, True)");
    assert_eq!(stage.exec("lead", "!touch shop.py"), "");
    assert_eq!(stage.exec("lead", "price()"), "3");
}

#[test]
fn a_reload_keeps_settings_and_names_what_it_resets() {
    let stage = Stage::new();
    let billing = "import enum, util
DRY, CONFIG, CACHE, total = False, {'dry': False}, {}, None
class Mode(enum.Enum): LIVE = 1
class Client: dry = False
client = Client()
def configure():
    global DRY, total
    DRY, CACHE[1], total = True, 'old', 'old'
";
    write(stage.work.join("billing.py"), billing);
    write(stage.work.join("util.py"), "");
    lead(&stage, &[], &[]);
    let set = "import billing as b; b.configure(); b.CONFIG.update(dry=True); b.Client.dry = 1; b.client.dry = 2; kept = [b.Mode.LIVE]";
    stage.exec("lead", set);
    write(stage.work.join("util.py"), "# edited");
    stage
        .exec("lead", "b.DRY, b.CONFIG, b.Client.dry, b.client.dry, kept[0] == b.Mode.LIVE, b.CACHE, b.total")
        .has("(True, {'dry': True}, 1, 2, True, {}, None)")
        .has("reset what had changed in billing.CACHE, billing.total.");
}

#[test]
fn an_edit_of_two_files_reaches_names_that_a_snapshot_brought_back() {
    let stage = Stage::new();
    write(stage.work.join("first.py"), "PRICE = 1000");
    write(stage.work.join("second.py"), "TABLE = {'eu': {}}");
    lead(&stage, &[], &[]);
    stage.exec("lead", "from first import PRICE; import second; eu = second.TABLE['eu']");
    stage.ok(&["restart"]);
    assert_eq!(stage.exec("lead", "eu is second.TABLE['eu']"), "True");
    write(stage.work.join("first.py"), "from second import BASE\nPRICE = BASE");
    write(stage.work.join("second.py"), "BASE = 2000");
    stage.exec("lead", "PRICE").has("2000").lacks("old code");
}

#[test]
fn a_first_import_takes_no_bytecode_from_before_an_edit() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    let code = "import os, pathlib, py_compile
file = pathlib.Path('shop.py'); file.write_text('X = 1'); os.utime(file, (9, 9)); py_compile.compile('shop.py')
file.write_text('X = 2'); os.utime(file, (9, 9)); import shop; shop.X";
    assert_eq!(stage.exec("lead", code), "2");
}
