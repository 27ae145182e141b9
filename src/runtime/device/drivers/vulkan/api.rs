//! The part of Vulkan 1.2 that is used. The tests compare each layout with `ash`'s, which is
//! generated from the specification.

use super::super::{Library, Outcome};
use std::ffi::{c_char, c_void};

/// An object of any kind, or null.
pub type Handle = u64;
pub type Status = i32;

pub const VERSION_1_2: u32 = 1 << 22 | 2 << 12;
pub const ERROR_INCOMPATIBLE_DRIVER: Status = -9;
pub const DEVICE_TYPE_CPU: u32 = 4;
pub const QUEUE_COMPUTE: u32 = 2;
pub const MEMORY_DEVICE_LOCAL: u32 = 1;
pub const MEMORY_HOST_VISIBLE_AND_COHERENT: u32 = 2 | 4;
/// Source and destination of transfers, uniform buffer and storage buffer.
pub const BUFFER_USAGE: u32 = 1 | 2 | 0x10 | 0x20;
pub const DESCRIPTOR_UNIFORM_BUFFER: u32 = 6;
pub const DESCRIPTOR_STORAGE_BUFFER: u32 = 7;
pub const SHADER_STAGE_COMPUTE: u32 = 0x20;
pub const BIND_POINT_COMPUTE: u32 = 1;
pub const ONE_TIME_SUBMIT: u32 = 1;
pub const STAGES_COMPUTE_AND_TRANSFER: u32 = 0x800 | 0x1000;
pub const STAGE_HOST: u32 = 0x4000;
pub const ACCESS_MEMORY_READ: u32 = 0x8000;
pub const ACCESS_MEMORY_WRITE: u32 = 0x10000;
pub const WHOLE_SIZE: u64 = u64::MAX;

/// Declares structures whose default is zeros. One with a number starts with that and a link.
/// `[after name: type]` puts room before a field, for others that are not used.
macro_rules! structures {
    ($($name:ident $(= $kind:literal)? {
        $($field:ident: $ty:ty $([after $skipped:ident: $gap:ty])?),* $(,)?
    })*) => {
        $(structures!(@one $name $($kind)? { $($($skipped: $gap,)? $field: $ty,)* });)*

        #[test]
        fn layouts_are_vulkans() {
            use std::mem::offset_of;
            $(
                assert!(size_of::<$name>() >= size_of::<ash::vk::$name>(), stringify!($name));
                $(assert_eq!($kind, ash::vk::$name::default().s_type.as_raw());)?
                $(assert_eq!(offset_of!($name, $field), offset_of!(ash::vk::$name, $field), stringify!($field));)*
            )*
        }
    };
    (@one $name:ident $kind:literal { $($field:ident: $ty:ty,)* }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { pub s_type: u32, pub p_next: *mut c_void, $(pub $field: $ty,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number or a raw pointer.
                Self { s_type: $kind, ..unsafe { std::mem::zeroed() } }
            }
        }
    };
    (@one $name:ident { $($field:ident: $ty:ty,)* }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $ty,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number or a raw pointer.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

structures! {
    ApplicationInfo = 0 { api_version: u32 [after _names: [u32; 7]] }
    InstanceCreateInfo = 1 {
        flags: u32,
        p_application_info: *const ApplicationInfo,
        pp_enabled_extension_names: Handle [after _layers: [u64; 3]],
    }
    PhysicalDeviceProperties2 = 1000059001 { properties: PhysicalDeviceProperties }
    PhysicalDeviceProperties {
        api_version: u32,
        driver_version: u32,
        device_type: u32 [after _ids: [u32; 2]],
        device_name: [u8; 256],
        limits: PhysicalDeviceLimits [after _uuid: [u8; 16]],
        sparse_properties: [u32; 5],
    }
    PhysicalDeviceLimits {
        max_storage_buffer_range: u32 [after _images: [u32; 7]],
        max_per_stage_descriptor_storage_buffers: u32 [after _counts: [u32; 11]],
        max_compute_shared_memory_size: u32 [after _graphics: [u32; 34]],
        max_compute_work_group_invocations: u32 [after _grid: [u32; 3]],
        max_compute_work_group_size: [u32; 3],
        non_coherent_atom_size: u64 [after _rest: [u64; 31]],
    }
    PhysicalDeviceFloatControlsProperties = 1000197000 {
        shader_signed_zero_inf_nan_preserve_float32: u32 [after _independence: [u32; 3]],
        shader_rounding_mode_rtz_float64: u32 [after _rest: [u32; 12]],
    }
    PhysicalDeviceFeatures2 = 1000059000 { features: PhysicalDeviceFeatures }
    PhysicalDeviceFeatures {
        shader_float64: u32 [after _graphics: [u32; 39]],
        shader_int64: u32,
        shader_int16: u32,
        inherited_queries: u32 [after _sparse: [u32; 12]],
    }
    PhysicalDeviceVulkan11Features = 49 {
        storage_buffer16_bit_access: u32,
        shader_draw_parameters: u32 [after _rest: [u32; 10]],
    }
    PhysicalDeviceVulkan12Features = 51 {
        storage_buffer8_bit_access: u32 [after _graphics: [u32; 2]],
        shader_buffer_int64_atomics: u32 [after _constants: [u32; 2]],
        shader_shared_int64_atomics: u32,
        shader_int8: u32 [after _half: u32],
        subgroup_broadcast_dynamic_id: u32 [after _rest: [u32; 37]],
    }
    QueueFamilyProperties { queue_flags: u32, min_image_transfer_granularity: [u32; 3] [after _counts: [u32; 2]] }
    PhysicalDeviceMemoryProperties {
        memory_type_count: u32,
        memory_types: [MemoryType; 32],
        memory_heap_count: u32,
        memory_heaps: [[u64; 2]; 16],
    }
    MemoryType { property_flags: u32, heap_index: u32 }
    DeviceQueueCreateInfo = 2 {
        flags: u32, queue_family_index: u32, queue_count: u32, p_queue_priorities: *const f32,
    }
    DeviceCreateInfo = 3 {
        flags: u32,
        queue_create_info_count: u32,
        p_queue_create_infos: *const DeviceQueueCreateInfo,
        p_enabled_features: Handle [after _layers: [u64; 4]],
    }
    SubmitInfo = 4 {
        command_buffer_count: u32 [after _waits: [u64; 3]],
        p_command_buffers: *const Handle,
        signal_semaphore_count: u32,
        p_signal_semaphores: Handle,
    }
    MemoryAllocateInfo = 5 { allocation_size: u64, memory_type_index: u32 }
    MemoryRequirements { size: u64, alignment: u64, memory_type_bits: u32 }
    BufferCreateInfo = 12 {
        flags: u32, size: u64, usage: u32, p_queue_family_indices: Handle [after _sharing: [u32; 2]],
    }
    BufferCopy { src_offset: u64, dst_offset: u64, size: u64 }
    ShaderModuleCreateInfo = 16 { flags: u32, code_size: usize, p_code: *const u32 }
    PipelineShaderStageCreateInfo = 18 {
        flags: u32, stage: u32, module: Handle, p_name: *const c_char, p_specialization_info: Handle,
    }
    ComputePipelineCreateInfo = 29 {
        flags: u32,
        stage: PipelineShaderStageCreateInfo,
        layout: Handle,
        base_pipeline_handle: Handle,
        base_pipeline_index: i32,
    }
    PipelineLayoutCreateInfo = 30 {
        flags: u32,
        set_layout_count: u32,
        p_set_layouts: *const Handle,
        push_constant_range_count: u32,
        p_push_constant_ranges: Handle,
    }
    DescriptorSetLayoutBinding {
        binding: u32, descriptor_type: u32, descriptor_count: u32, stage_flags: u32, p_immutable_samplers: Handle,
    }
    DescriptorSetLayoutCreateInfo = 32 {
        flags: u32, binding_count: u32, p_bindings: *const DescriptorSetLayoutBinding,
    }
    DescriptorPoolSize { ty: u32, descriptor_count: u32 }
    DescriptorPoolCreateInfo = 33 {
        flags: u32, max_sets: u32, pool_size_count: u32, p_pool_sizes: *const DescriptorPoolSize,
    }
    DescriptorSetAllocateInfo = 34 {
        descriptor_pool: Handle, descriptor_set_count: u32, p_set_layouts: *const Handle,
    }
    DescriptorBufferInfo { buffer: Handle, offset: u64, range: u64 }
    WriteDescriptorSet = 35 {
        dst_set: Handle,
        dst_binding: u32,
        dst_array_element: u32,
        descriptor_count: u32,
        descriptor_type: u32,
        p_image_info: Handle,
        p_buffer_info: *const DescriptorBufferInfo,
        p_texel_buffer_view: Handle,
    }
    CommandPoolCreateInfo = 39 { flags: u32, queue_family_index: u32 }
    CommandBufferAllocateInfo = 40 { command_pool: Handle, level: u32, command_buffer_count: u32 }
    CommandBufferBeginInfo = 42 { flags: u32, p_inheritance_info: Handle }
    MemoryBarrier = 46 { src_access_mask: u32, dst_access_mask: u32 }
}

functions!(Functions {
    fn vkCreateInstance(*const InstanceCreateInfo, Handle, *mut Handle) -> Status;
    fn vkEnumeratePhysicalDevices(Handle, *mut u32, *mut Handle) -> Status;
    fn vkGetPhysicalDeviceProperties(Handle, *mut PhysicalDeviceProperties);
    fn vkGetPhysicalDeviceProperties2(Handle, *mut PhysicalDeviceProperties2);
    fn vkGetPhysicalDeviceFeatures2(Handle, *mut PhysicalDeviceFeatures2);
    fn vkGetPhysicalDeviceQueueFamilyProperties(Handle, *mut u32, *mut QueueFamilyProperties);
    fn vkGetPhysicalDeviceMemoryProperties(Handle, *mut PhysicalDeviceMemoryProperties);
    fn vkCreateDevice(Handle, *const DeviceCreateInfo, Handle, *mut Handle) -> Status;
    fn vkGetDeviceQueue(Handle, u32, u32, *mut Handle);
    fn vkQueueSubmit(Handle, u32, *const SubmitInfo, Handle) -> Status;
    fn vkQueueWaitIdle(Handle) -> Status;

    fn vkCreateBuffer(Handle, *const BufferCreateInfo, Handle, *mut Handle) -> Status;
    fn vkDestroyBuffer(Handle, Handle, Handle);
    fn vkGetBufferMemoryRequirements(Handle, Handle, *mut MemoryRequirements);
    fn vkAllocateMemory(Handle, *const MemoryAllocateInfo, Handle, *mut Handle) -> Status;
    fn vkFreeMemory(Handle, Handle, Handle);
    fn vkBindBufferMemory(Handle, Handle, Handle, u64) -> Status;
    fn vkMapMemory(Handle, Handle, u64, u64, u32, *mut *mut u8) -> Status;

    fn vkCreateShaderModule(Handle, *const ShaderModuleCreateInfo, Handle, *mut Handle) -> Status;
    fn vkDestroyShaderModule(Handle, Handle, Handle);
    fn vkCreateDescriptorSetLayout(Handle, *const DescriptorSetLayoutCreateInfo, Handle, *mut Handle) -> Status;
    fn vkDestroyDescriptorSetLayout(Handle, Handle, Handle);
    fn vkCreatePipelineLayout(Handle, *const PipelineLayoutCreateInfo, Handle, *mut Handle) -> Status;
    fn vkDestroyPipelineLayout(Handle, Handle, Handle);
    fn vkCreateComputePipelines(
        Handle, Handle, u32, *const ComputePipelineCreateInfo, Handle, *mut Handle,
    ) -> Status;
    fn vkDestroyPipeline(Handle, Handle, Handle);

    fn vkCreateDescriptorPool(Handle, *const DescriptorPoolCreateInfo, Handle, *mut Handle) -> Status;
    fn vkResetDescriptorPool(Handle, Handle, u32) -> Status;
    fn vkAllocateDescriptorSets(Handle, *const DescriptorSetAllocateInfo, *mut Handle) -> Status;
    fn vkUpdateDescriptorSets(Handle, u32, *const WriteDescriptorSet, u32, Handle);

    fn vkCreateCommandPool(Handle, *const CommandPoolCreateInfo, Handle, *mut Handle) -> Status;
    fn vkResetCommandPool(Handle, Handle, u32) -> Status;
    fn vkAllocateCommandBuffers(Handle, *const CommandBufferAllocateInfo, *mut Handle) -> Status;
    fn vkBeginCommandBuffer(Handle, *const CommandBufferBeginInfo) -> Status;
    fn vkEndCommandBuffer(Handle) -> Status;
    fn vkCmdPipelineBarrier(Handle, u32, u32, u32, u32, *const MemoryBarrier, u32, Handle, u32, Handle);
    fn vkCmdFillBuffer(Handle, Handle, u64, u64, u32);
    fn vkCmdCopyBuffer(Handle, Handle, Handle, u32, *const BufferCopy);
    fn vkCmdBindPipeline(Handle, u32, Handle);
    fn vkCmdBindDescriptorSets(Handle, u32, Handle, u32, u32, *const Handle, u32, Handle);
    fn vkCmdDispatch(Handle, u32, u32, u32);
});
