//! What a restore keeps of the ties between values, with the libraries that data work uses.

use std::{fs, process::Command, sync::LazyLock};

use super::*;

/// A root whose kernels have numpy, pandas and polars. They are installed once for each build folder.
fn lead_with_libraries(stage: &Stage) {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("data-libraries");
        if !folder.exists() {
            let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            let mut install = Command::new(python());
            install.args([
                "-m",
                "pip",
                "install",
                "-q",
                "--no-compile",
                "numpy",
                "pandas",
                "polars",
                "--target",
            ]);
            assert!(install.arg(draft.path().join("site-packages")).status().unwrap().success());
            // Another run of the tests may have been quicker.
            let _ = fs::rename(draft.path(), &folder);
        }
        folder.join("site-packages")
    });
    lead(stage, &[("PYTHONPATH", FOLDER.to_str().unwrap())], &[]);
}

/// Each line is an expression that must be true. A restored value is saved differently, so there are two rounds.
#[track_caller]
fn check_after_restores(stage: &Stage, checks: &str) {
    for _ in 0..2 {
        replace_kernel(stage);
        let code = format!("[line for line in {checks:?}.strip().splitlines() if not eval(line.strip())]");
        assert_eq!(stage.exec("lead", &code), "[]");
    }
}

#[test]
fn views_share_their_base_and_frames_stay_apart() {
    let stage = Stage::new();
    lead_with_libraries(&stage);
    let make = "
import numpy as np, pandas as pd
grid = np.arange(24.0).reshape(4, 6); parts = {'row': grid[1], 'back': grid[::-1, ::2], 'flat': grid.ravel()}
windows = np.lib.stride_tricks.sliding_window_view(grid[0], 3)
odd = np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2).copy('K'); corner = odd[1:, :, 2]
words = np.array(['a', 1, None], object); tail = words[1:]
days = np.arange(5).astype('M8[D]'); late = days[3:]
raw = bytearray(8); numbers = np.frombuffer(raw, 'u2'); window = memoryview(raw)[2:4]
table = {'a': 1}; keys = table.keys()
frame = pd.DataFrame({'a': [1, 2]}); column = frame['a']
def write_to_column(): column.iloc[0] += 1; return frame['a'][0] == (1 if pd.__version__ >= '3' else column.iloc[0])";
    stage.exec("lead", make);
    check_after_restores(
        &stage,
        "all(np.shares_memory(grid, part) for part in (*parts.values(), windows))
        parts['back'].tolist()[0] == [18, 20, 22] and windows.tolist()[1] == [1, 2, 3] and not windows.flags.writeable
        np.shares_memory(odd, corner) and corner.tolist() == [[6, 18], [10, 22]]
        np.shares_memory(words, tail) and tail.tolist() == [1, None]
        np.shares_memory(days, late)
        window.__setitem__(0, 9) or (numbers[1] & 255 or numbers[1] >> 8, raw[2]) == (9, 9)
        table.update({len(table): 0}) or len(keys) == len(table)
        write_to_column()",
    );
}

#[test]
fn a_mapped_file_is_mapped_again_or_reported_missing() {
    let stage = Stage::new();
    lead_with_libraries(&stage);
    let make = "
import numpy as np
data = np.memmap('data', 'u1', 'w+', shape=4); data[0] = 65; half = data[2:]
private, short = np.memmap('data', mode='c'), np.memmap('short', 'u1', 'w+', shape=9)";
    stage.exec("lead", make);
    replace_kernel(&stage);
    write(stage.work.join("short"), "x");
    stage.exec("lead", "data[1] = 66; half[:] = 67; half.flush()");
    assert_eq!((read(stage.work.join("data")), read(stage.work.join("short"))), ("ABCC".into(), "x".into()));
    stage
        .ok(&["-p", "-c", "more"])
        .has("- private: TypeError: it is a private mapping")
        .has("has become shorter");
}

#[test]
fn polars_frames_are_saved_at_any_depth() {
    let stage = Stage::new();
    write(
        stage.work.join("x.csv"),
        (0..50_000).fold("a,b\n".to_owned(), |rows, n| rows + &format!("{n},row {n}\n")),
    );
    lead_with_libraries(&stage);
    stage.exec("lead", "import polars; frame = polars.read_csv('x.csv'); more = {'b': frame['b'], 'lazy': frame.lazy(), 'same': frame}");
    check_after_restores(
        &stage,
        "frame.shape == more['lazy'].collect().shape == (50000, 2)\nmore['same'] is frame and more['b'][7] == 'row 7'",
    );
}

#[test]
fn a_value_that_needs_a_thread_of_its_library_is_saved() {
    let stage = Stage::new();
    let library = "
from concurrent.futures import ThreadPoolExecutor
POOL = ThreadPoolExecutor(1); POOL.submit(int).result()
class Model:
    def __reduce__(self): return str, (POOL.submit(lambda: 'weights').result(),)";
    write(stage.work.join("pooled.py"), library);
    lead(&stage, &[("TROUPE_SNAPSHOT_STALL_SECONDS", "1")], &[]);
    stage.exec("lead", "from pooled import Model; models = [Model()]");
    check_after_restores(&stage, "models == ['weights']");
}

#[test]
fn what_a_module_owns_is_the_modules_again() {
    let stage = Stage::new();
    let billing = "
import threading
class Settings: pass
RATES, SETTINGS, MISSING, LOCK, LATER = {'us': 1}, Settings(), object(), threading.Lock(), None
def rate(zone, rates=RATES): return rates.get(zone)";
    write(stage.work.join("billing.py"), billing);
    lead(&stage, &[], &[]);
    // These two alone are small enough to be written with no fork.
    stage.exec("lead", "import billing; rates = billing.RATES; rates['eu'] = 7");
    check_after_restores(&stage, "rates is billing.RATES and billing.rate('eu') == 7");
    let more = "from billing import SETTINGS, MISSING, LOCK; SETTINGS.dry = True; rates['self'] = [rates]; billing.LATER = mine = [1]";
    stage.exec("lead", more);
    check_after_restores(
        &stage,
        "rates is billing.RATES and rates['self'][0] is rates and billing.rate('eu') == 7
        SETTINGS is billing.SETTINGS and SETTINGS.dry
        MISSING is billing.MISSING and LOCK is billing.LOCK
        mine is billing.LATER and mine == [1]",
    );
    replace_kernel(&stage);
    write(stage.work.join("billing.py"), billing.replace("'us': 1", "'us': 2"));
    assert_eq!(
        stage.exec("lead", "billing.RATES, rates['eu']"),
        "({'us': 2}, 7)",
        "neither the edit nor the data is lost"
    );
}

#[test]
fn a_secret_comes_back_in_each_of_many_strings() {
    let stage = Stage::new();
    lead(&stage, &[("SHOP_TOKEN", "abcdef0123456789abcd")], &[]);
    stage.exec("lead", "import os; url = lambda n: f'{n}?key=' + os.environ['SHOP_TOKEN']; urls = [url(n) for n in range(30_000)]");
    check_after_restores(&stage, "urls == [url(n) for n in range(30_000)]");
}
