//! `hlpipe devices`.

use anyhow::Result;
use hlpipe::{Error, GpuApi, runtime::device::devices};

pub fn list() -> Result<()> {
    let mut text = String::new();
    for api in GpuApi::ALL {
        text += &format!("{api} (--target host-{})\n", api.to_string().to_lowercase());
        let devices = match devices(api) {
            Ok(devices) if devices.is_empty() => Err("it has no devices".into()),
            outcome => outcome.map_err(|failure| Error::from(failure).to_string()),
        };
        text += &devices.as_ref().err().map_or(String::new(), |why| format!("  none: {why}\n"));
        for (index, device) in devices.iter().flatten().enumerate() {
            let kind = if device.is_gpu { "GPU" } else { "CPU" };
            let state = match device.lacks {
                Some(what) => format!(", lacks {what}"),
                None if device.is_chosen => ", chosen".into(),
                None => String::new(),
            };
            text += &format!("  {index}: {} ({kind}{state})\n", device.name);
        }
    }
    crate::print(&text)
}
