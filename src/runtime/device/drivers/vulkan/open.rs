//! Finds Vulkan's devices, and opens one with the features that kernels may use.

use super::super::{Library, Outcome, capability, text};
use super::api::*;
use super::{LAUNCHES, MOST_BUFFERS, MOST_WORDS, Mapped, STAGING_BYTES, Vulkan, check, create};
use crate::runtime::device::driver::{Driver, Offer};
use std::collections::BTreeMap;
use std::ptr::from_mut;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
struct Physical {
    vk: Functions,
    handle: Handle,
    family: u32,
    limits: PhysicalDeviceLimits,
}

/// Version 22.3 gives wrong values for kernels that this one runs right. None between was tried.
const LAVAPIPE_26_2: u32 = 26 << 22 | 2 << 12;

type Features =
    (PhysicalDeviceFeatures, PhysicalDeviceVulkan11Features, PhysicalDeviceVulkan12Features);

pub fn offers(library: &Library) -> Outcome<Vec<Offer>> {
    static INSTANCE: OnceLock<(Status, Handle)> = OnceLock::new();
    let vk = Functions::load(library)?;
    let &(status, instance) = INSTANCE.get_or_init(|| {
        let application = ApplicationInfo { api_version: VERSION_1_2, ..Default::default() };
        let info = InstanceCreateInfo { p_application_info: &application, ..Default::default() };
        let mut instance = 0;
        // SAFETY: the structures outlive the call.
        (unsafe { (vk.vkCreateInstance)(&info, 0, &mut instance) }, instance)
    });
    if status == ERROR_INCOMPATIBLE_DRIVER {
        return Ok(Vec::new());
    }
    check("start", status)?;
    let (mut handles, mut count) = ([0; 64], 64);
    // SAFETY: there is room for as many as it is told.
    let status =
        unsafe { (vk.vkEnumeratePhysicalDevices)(instance, &mut count, handles.as_mut_ptr()) };
    check("list its devices", status.min(0))?;
    Ok(handles[..count as usize].iter().map(|&handle| offer(vk, handle)).collect())
}

fn offer(vk: Functions, handle: Handle) -> Offer {
    let mut properties = PhysicalDeviceProperties::default();
    let (mut families, mut count) = ([QueueFamilyProperties::default(); 32], 32);
    // SAFETY: each call is given room for its answer.
    unsafe {
        (vk.vkGetPhysicalDeviceProperties)(handle, &mut properties);
        (vk.vkGetPhysicalDeviceQueueFamilyProperties)(handle, &mut count, families.as_mut_ptr());
    }
    let family = (0..count).find(|&i| families[i as usize].queue_flags & QUEUE_COMPUTE != 0);
    let physical = Physical { vk, handle, family: family.unwrap_or(0), limits: properties.limits };
    let name = text(&properties.device_name);
    let lacks = match () {
        _ if name.starts_with("llvmpipe") && properties.driver_version < LAVAPIPE_26_2 => {
            Some("Mesa 26.2, before which some kernels give wrong values")
        }
        _ if properties.api_version < VERSION_1_2 => Some("Vulkan 1.2"),
        _ if family.is_none() => Some("a compute queue"),
        _ if physical.features().0.shader_int64 == 0 => Some("shaderInt64"),
        _ if physical.limits.max_compute_shared_memory_size < 32 << 10 => {
            Some("32 KiB of shared memory")
        }
        _ if !physical.keeps_nan() => Some("shaderSignedZeroInfNanPreserveFloat32"),
        _ => None,
    };
    Offer {
        name,
        is_gpu: properties.device_type != DEVICE_TYPE_CPU,
        lacks,
        open: Box::new(move || physical.open()),
    }
}

impl Physical {
    fn keeps_nan(&self) -> bool {
        let mut floats = PhysicalDeviceFloatControlsProperties::default();
        let mut all = PhysicalDeviceProperties2 {
            p_next: from_mut(&mut floats).cast(),
            ..Default::default()
        };
        // SAFETY: the device has Vulkan 1.2, which knows both structures.
        unsafe { (self.vk.vkGetPhysicalDeviceProperties2)(self.handle, &mut all) };
        floats.shader_signed_zero_inf_nan_preserve_float32 != 0
    }

    /// Those that the device has, of the ones that kernels may use.
    fn features(&self) -> Features {
        let (mut base, mut v11, mut v12) = Features::default();
        // SAFETY: the device has Vulkan 1.2, which knows all three structures.
        chained((&mut base, &mut v11, &mut v12), |all| unsafe {
            (self.vk.vkGetPhysicalDeviceFeatures2)(self.handle, all)
        });
        let mut used = Features::default();
        used.0.shader_float64 = base.shader_float64;
        used.0.shader_int64 = base.shader_int64;
        used.0.shader_int16 = base.shader_int16;
        used.1.storage_buffer16_bit_access = v11.storage_buffer16_bit_access;
        used.2.storage_buffer8_bit_access = v12.storage_buffer8_bit_access;
        used.2.shader_buffer_int64_atomics = v12.shader_buffer_int64_atomics;
        used.2.shader_shared_int64_atomics = v12.shader_shared_int64_atomics;
        used.2.shader_int8 = v12.shader_int8;
        used
    }

    fn open(self) -> Outcome<Box<dyn Driver>> {
        const DOING: &str = "open the device";
        let Physical { vk, handle, family: queue_family_index, limits } = self;
        let (mut base, mut v11, mut v12) = self.features();
        let optional = [
            (base.shader_float64, capability::FLOAT64, "shaderFloat64"),
            (base.shader_int16, capability::INT16, "shaderInt16"),
            (v12.shader_int8, capability::INT8, "shaderInt8"),
            (
                v11.storage_buffer16_bit_access,
                capability::STORAGE_16_BIT,
                "storageBuffer16BitAccess",
            ),
            (v12.storage_buffer8_bit_access, capability::STORAGE_8_BIT, "storageBuffer8BitAccess"),
            (
                v12.shader_buffer_int64_atomics,
                capability::INT64_ATOMICS,
                "shaderBufferInt64Atomics",
            ),
            (
                v12.shader_shared_int64_atomics,
                capability::INT64_ATOMICS,
                "shaderSharedInt64Atomics",
            ),
        ];
        let lacking = optional.into_iter().filter(|entry| entry.0 == 0);
        let lacking = lacking.map(|(_, number, name)| (number, name)).collect();

        let queue_info = DeviceQueueCreateInfo {
            queue_family_index,
            queue_count: 1,
            p_queue_priorities: &1.0,
            ..Default::default()
        };
        let sizes =
            [(DESCRIPTOR_UNIFORM_BUFFER, 1), (DESCRIPTOR_STORAGE_BUFFER, MOST_BUFFERS)].map(
                |(ty, each)| DescriptorPoolSize { ty, descriptor_count: (each * LAUNCHES) as u32 },
            );
        let descriptors_info = DescriptorPoolCreateInfo {
            max_sets: LAUNCHES as u32,
            pool_size_count: sizes.len() as u32,
            p_pool_sizes: sizes.as_ptr(),
            ..Default::default()
        };
        let (mut queue, mut memory_types) = (0, PhysicalDeviceMemoryProperties::default());
        // SAFETY: each structure outlives its call, and each handle comes from an earlier one.
        let mut vulkan = unsafe {
            let device = chained((&mut base, &mut v11, &mut v12), |features| {
                let info = DeviceCreateInfo {
                    p_next: features.cast(),
                    queue_create_info_count: 1,
                    p_queue_create_infos: &queue_info,
                    ..Default::default()
                };
                create(DOING, |made| (vk.vkCreateDevice)(handle, &info, 0, made))
            })?;
            (vk.vkGetDeviceQueue)(device, queue_family_index, 0, &mut queue);
            (vk.vkGetPhysicalDeviceMemoryProperties)(handle, &mut memory_types);
            let info = CommandPoolCreateInfo { queue_family_index, ..Default::default() };
            let command_pool =
                create(DOING, |made| (vk.vkCreateCommandPool)(device, &info, 0, made))?;
            let info = CommandBufferAllocateInfo {
                command_pool,
                command_buffer_count: 1,
                ..Default::default()
            };
            Vulkan {
                vk,
                device,
                queue,
                limits,
                memory_types,
                lacking,
                command_pool,
                commands: create(DOING, |made| (vk.vkAllocateCommandBuffers)(device, &info, made))?,
                descriptor_pool: create(DOING, |made| {
                    (vk.vkCreateDescriptorPool)(device, &descriptors_info, 0, made)
                })?,
                is_recording: false,
                launches: 0,
                memories: BTreeMap::new(),
                staging: Mapped::default(),
                arguments: Mapped::default(),
            }
        };
        vulkan.staging = vulkan.map(STAGING_BYTES)?;
        vulkan.arguments = vulkan.map(LAUNCHES * MOST_WORDS * 8)?;
        Ok(Box::new(vulkan))
    }
}

/// Links the structures for as long as one call takes.
fn chained<R>(
    (base, v11, v12): (
        &mut PhysicalDeviceFeatures,
        &mut PhysicalDeviceVulkan11Features,
        &mut PhysicalDeviceVulkan12Features,
    ),
    call: impl FnOnce(*mut PhysicalDeviceFeatures2) -> R,
) -> R {
    v11.p_next = from_mut(v12).cast();
    let mut all = PhysicalDeviceFeatures2 {
        p_next: from_mut(v11).cast(),
        features: *base,
        ..Default::default()
    };
    let result = call(&mut all);
    *base = all.features;
    result
}
