use super::*;
use std::time::Duration;
use tempfile::TempDir;

fn cache() -> (TempDir, CodeCache) {
    let parent = TempDir::new().unwrap();
    let cache = CodeCache::open(parent.path().join("new/cache")).unwrap();
    (parent, cache)
}

#[test]
fn an_entry_serves_only_its_own_key_and_build() {
    let (_parent, cache) = cache();
    let key = cache.key(("ab", "c"));
    cache.put(key, &7u8).unwrap();
    assert_eq!(cache.get(key), Some(7u8));

    let rebuilt = CodeCache { build: b"another", ..cache.clone() };
    for other in [cache.key(("a", "bc")), rebuilt.key(("ab", "c"))] {
        assert_eq!(cache.get::<u8>(other), None);
        fs::copy(cache.path(key), cache.path(other)).unwrap();
        assert_eq!(cache.get::<u8>(other), None);
    }
}

#[test]
fn any_damage_is_a_miss() {
    let (_parent, cache) = cache();
    let key = cache.key(1);
    cache.put(key, &"machine code").unwrap();
    let whole = fs::read(cache.path(key)).unwrap();
    for position in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[position] ^= 1;
        for damaged in [&flipped[..], &whole[..position], &[&whole[..], b"x"].concat()] {
            fs::write(cache.path(key), damaged).unwrap();
            assert_eq!(cache.get::<String>(key), None);
        }
    }
}

#[test]
fn the_least_recently_used_entries_make_room() {
    let (_parent, cache) = cache();
    let cache = cache.limit(3 * (blake3::OUT_LEN as u64 + 1));
    let stranger = cache.folder.join("notes.txt");
    fs::write(&stranger, [0; 1000]).unwrap();
    for number in 0..3u8 {
        cache.put(cache.key(number), &number).unwrap();
        let written = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
        File::open(cache.path(cache.key(number))).unwrap().set_modified(written).unwrap();
    }
    assert_eq!(cache.get(cache.key(0u8)), Some(0u8));
    cache.put(cache.key(3u8), &3u8).unwrap();
    assert!(cache.put(cache.key(4u8), &vec![4u8; 100]).is_err());

    let kept: Vec<u8> = (0..5u8).filter_map(|number| cache.get(cache.key(number))).collect();
    assert_eq!(kept, [0, 2, 3]);
    assert!(stranger.exists());
}

#[test]
fn a_reader_sees_a_whole_entry_while_others_replace_it() {
    let (_parent, cache) = cache();
    let (cache, key) = (&cache, cache.key(0));
    cache.put(key, &vec![0u8; 5000]).unwrap();
    std::thread::scope(|scope| {
        for writer in 1..4u8 {
            scope.spawn(move || {
                for _ in 0..30 {
                    cache.put(key, &vec![writer; 5000]).unwrap();
                    let seen: Vec<u8> = cache.get(key).unwrap();
                    assert_eq!(seen, [seen[0]; 5000]);
                }
            });
        }
    });
    assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn nothing_that_others_can_write_is_trusted() {
    use std::os::unix::fs::PermissionsExt;
    let (_parent, cache) = cache();
    let key = cache.key(0);
    cache.put(key, &7u8).unwrap();
    for path in [cache.path(key), cache.folder.clone()] {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0);
        fs::set_permissions(path, PermissionsExt::from_mode(mode | 0o020)).unwrap();
    }
    assert_eq!(cache.get::<u8>(key), None);
    assert!(CodeCache::open(&cache.folder).unwrap_err().to_string().contains("another user"));
}

#[test]
fn the_setting_names_a_folder_or_none() {
    assert_eq!(folder_for(Some("off".into())), None);
    assert_eq!(folder_for(Some("here".into())), Some("here".into()));
    assert_eq!(folder_for(Some("".into())), folder_for(None));
}
