//! Vulkan 1.2 or later. Work is recorded in one command buffer until the host has to wait.
//!
//! A kernel finds its words in a uniform buffer at binding 0, and its buffers at the next bindings.

mod api;
mod open;

pub use open::offers;

use super::{ALLOCATE, Outcome, failure, require, within_limit, words};
use crate::runtime::device::driver::{Driver, GpuApi, Kernel, Launch};
use api::*;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;

const API: GpuApi = GpuApi::Vulkan;
/// The most launches in one submission, and the most that each takes.
const LAUNCHES: usize = 128;
const MOST_BUFFERS: usize = 64;
const MOST_WORDS: usize = 512;
/// Copies pass through this much memory that the host can see.
const STAGING_BYTES: usize = 16 << 20;

struct Vulkan {
    vk: Functions,
    device: Handle,
    queue: Handle,
    limits: PhysicalDeviceLimits,
    memory_types: PhysicalDeviceMemoryProperties,
    /// The capabilities of SPIR-V that it lacks, and the names of their features.
    lacking: Vec<(u32, &'static str)>,
    command_pool: Handle,
    commands: Handle,
    descriptor_pool: Handle,
    is_recording: bool,
    /// How many have been recorded.
    launches: usize,
    /// The memory of each buffer.
    memories: BTreeMap<Handle, Handle>,
    staging: Mapped,
    arguments: Mapped,
}

#[derive(Clone, Copy, Default)]
struct Mapped {
    buffer: Handle,
    address: usize,
}

impl Vulkan {
    fn buffer(&mut self, bytes: usize, properties: u32) -> Outcome<Handle> {
        let Vulkan { vk, device, .. } = *self;
        let info =
            BufferCreateInfo { size: bytes as u64, usage: BUFFER_USAGE, ..Default::default() };
        let mut needs = MemoryRequirements::default();
        // SAFETY: each structure outlives its call, and each handle comes from an earlier one.
        unsafe {
            let buffer = create(ALLOCATE, |made| (vk.vkCreateBuffer)(device, &info, 0, made))?;
            (vk.vkGetBufferMemoryRequirements)(device, buffer, &mut needs);
            let suits = |&index: &u32| {
                let has = self.memory_types.memory_types[index as usize].property_flags;
                needs.memory_type_bits >> index & 1 != 0 && has & properties == properties
            };
            let found = (0..self.memory_types.memory_type_count).find(suits);
            let found = found.ok_or_else(|| failure("the Vulkan device has no memory for buffers"));
            let bound = found.and_then(|memory_type_index| {
                let info = MemoryAllocateInfo {
                    allocation_size: needs.size,
                    memory_type_index,
                    ..Default::default()
                };
                let memory =
                    create(ALLOCATE, |made| (vk.vkAllocateMemory)(device, &info, 0, made))?;
                self.memories.insert(buffer, memory);
                check(ALLOCATE, (vk.vkBindBufferMemory)(device, buffer, memory, 0))
            });
            bound.inspect_err(|_| self.free(buffer)).map(|()| buffer)
        }
    }

    fn map(&mut self, bytes: usize) -> Outcome<Mapped> {
        let (buffer, mut start) =
            (self.buffer(bytes, MEMORY_HOST_VISIBLE_AND_COHERENT)?, ptr::null_mut());
        // SAFETY: the memory is visible to the host, and is not mapped yet.
        check(ALLOCATE, unsafe {
            (self.vk.vkMapMemory)(self.device, self.memories[&buffer], 0, WHOLE_SIZE, 0, &mut start)
        })?;
        Ok(Mapped { buffer, address: start.expose_provenance() })
    }

    /// Records a command, whose writes all later ones and the host will see.
    fn record(&mut self, command: impl FnOnce(&Functions, Handle)) -> Outcome {
        let Vulkan { vk, commands, .. } = *self;
        if !self.is_recording {
            let info = CommandBufferBeginInfo { flags: ONE_TIME_SUBMIT, ..Default::default() };
            // SAFETY: its pool was reset when the last submission had run.
            check("record commands", unsafe { (vk.vkBeginCommandBuffer)(commands, &info) })?;
            self.is_recording = true;
        }
        command(&vk, commands);
        let barrier = MemoryBarrier {
            src_access_mask: ACCESS_MEMORY_WRITE,
            dst_access_mask: ACCESS_MEMORY_READ | ACCESS_MEMORY_WRITE,
            ..Default::default()
        };
        let (before, after) =
            (STAGES_COMPUTE_AND_TRANSFER, STAGES_COMPUTE_AND_TRANSFER | STAGE_HOST);
        // SAFETY: it is recording.
        unsafe { (vk.vkCmdPipelineBarrier)(commands, before, after, 0, 1, &barrier, 0, 0, 0, 0) };
        Ok(())
    }

    /// # Safety
    /// Both ranges are inside live buffers.
    unsafe fn copy(&mut self, from: (Handle, usize), to: (Handle, usize), bytes: usize) -> Outcome {
        let range = BufferCopy { src_offset: from.1 as _, dst_offset: to.1 as _, size: bytes as _ };
        // SAFETY: the caller's promise.
        self.record(|vk, commands| unsafe {
            (vk.vkCmdCopyBuffer)(commands, from.0, to.0, 1, &range)
        })?;
        self.wait()
    }

    /// # Safety
    /// The handles are null, or a kernel's that no recorded command uses.
    unsafe fn destroy(&self, [pipeline, layout, set_layout]: Kernel) {
        // SAFETY: the caller's promise.
        unsafe {
            (self.vk.vkDestroyPipeline)(self.device, pipeline, 0);
            (self.vk.vkDestroyPipelineLayout)(self.device, layout, 0);
            (self.vk.vkDestroyDescriptorSetLayout)(self.device, set_layout, 0);
        }
    }
}

impl Driver for Vulkan {
    fn allocate(&mut self, bytes: usize) -> Outcome<u64> {
        within_limit(API, "bytes in a buffer", bytes, self.limits.max_storage_buffer_range as _)?;
        let buffer = self.buffer(bytes, MEMORY_DEVICE_LOCAL)?;
        // SAFETY: the buffer is live.
        self.record(|vk, commands| unsafe {
            (vk.vkCmdFillBuffer)(commands, buffer, 0, bytes as _, 0)
        })?;
        Ok(buffer)
    }

    unsafe fn free(&mut self, buffer: u64) {
        _ = self.wait();
        // SAFETY: no queued work still needs it.
        unsafe {
            (self.vk.vkDestroyBuffer)(self.device, buffer, 0);
            (self.vk.vkFreeMemory)(self.device, self.memories.remove(&buffer).unwrap_or(0), 0);
        }
    }

    unsafe fn write(&mut self, buffer: u64, bytes: &[u8]) -> Outcome {
        for (offset, part) in (0..).step_by(STAGING_BYTES).zip(bytes.chunks(STAGING_BYTES)) {
            // SAFETY: the staging memory is large enough, and is idle between copies.
            unsafe {
                self.staging.start().copy_from(part.as_ptr(), part.len());
                self.copy((self.staging.buffer, 0), (buffer, offset), part.len())?;
            }
        }
        Ok(())
    }

    unsafe fn read(&mut self, buffer: u64, bytes: &mut [u8]) -> Outcome {
        for (offset, part) in (0..).step_by(STAGING_BYTES).zip(bytes.chunks_mut(STAGING_BYTES)) {
            // SAFETY: the staging memory is large enough, and is idle between copies.
            unsafe {
                self.copy((buffer, offset), (self.staging.buffer, 0), part.len())?;
                self.staging.start().copy_to(part.as_mut_ptr(), part.len());
            }
        }
        Ok(())
    }

    unsafe fn load(&mut self, code: &[u8]) -> Outcome<u64> {
        let words = words(code);
        require(API, &words, &self.lacking)?;
        let info = ShaderModuleCreateInfo {
            code_size: code.len(),
            p_code: words.as_ptr(),
            ..Default::default()
        };
        // SAFETY: the code is valid SPIR-V, and the device has what it needs.
        create("load the kernels", |made| unsafe {
            (self.vk.vkCreateShaderModule)(self.device, &info, 0, made)
        })
    }

    unsafe fn prepare(&mut self, module: u64, name: &CStr, launch: &Launch) -> Outcome<Kernel> {
        let Vulkan { vk, device, limits, .. } = *self;
        let threads = launch.threads.iter().product::<u32>() as usize;
        within_limit(
            API,
            "threads in a block",
            threads,
            limits.max_compute_work_group_invocations as _,
        )?;
        for (side, limit) in launch.threads.into_iter().zip(limits.max_compute_work_group_size) {
            within_limit(API, "threads along a side of a block", side as _, limit as _)?;
        }
        let most_buffers = MOST_BUFFERS.min(limits.max_per_stage_descriptor_storage_buffers as _);
        within_limit(API, "buffers", launch.buffers.len(), most_buffers)?;
        within_limit(API, "arguments", launch.words.len(), MOST_WORDS)?;

        let binding = |binding| DescriptorSetLayoutBinding {
            binding,
            descriptor_type: descriptor_type(binding),
            descriptor_count: 1,
            stage_flags: SHADER_STAGE_COMPUTE,
            ..Default::default()
        };
        let bindings: Vec<_> = (0..=launch.buffers.len() as u32).map(binding).collect();
        let mut kernel = [0; 3];
        let [pipeline, layout, set_layout] = &mut kernel;
        // SAFETY: each structure outlives its call, and each handle comes from an earlier one.
        let mut build = || unsafe {
            const DOING: &str = "build a kernel";
            let (binding_count, p_bindings) = (bindings.len() as u32, bindings.as_ptr());
            let info =
                DescriptorSetLayoutCreateInfo { binding_count, p_bindings, ..Default::default() };
            *set_layout =
                create(DOING, |made| (vk.vkCreateDescriptorSetLayout)(device, &info, 0, made))?;
            let info = PipelineLayoutCreateInfo {
                set_layout_count: 1,
                p_set_layouts: set_layout,
                ..Default::default()
            };
            *layout = create(DOING, |made| (vk.vkCreatePipelineLayout)(device, &info, 0, made))?;
            let stage = PipelineShaderStageCreateInfo {
                stage: SHADER_STAGE_COMPUTE,
                module,
                p_name: name.as_ptr(),
                ..Default::default()
            };
            let info = ComputePipelineCreateInfo { stage, layout: *layout, ..Default::default() };
            check(DOING, (vk.vkCreateComputePipelines)(device, 0, 1, &info, 0, pipeline))
        };
        // SAFETY: nothing uses them yet.
        build().inspect_err(|_| unsafe { self.destroy(kernel) }).map(|()| kernel)
    }

    unsafe fn unload(&mut self, module: u64, kernels: &[Kernel]) {
        _ = self.wait();
        // SAFETY: no queued work still needs them.
        unsafe {
            kernels.iter().for_each(|&kernel| self.destroy(kernel));
            (self.vk.vkDestroyShaderModule)(self.device, module, 0);
        }
    }

    unsafe fn launch(
        &mut self,
        [pipeline, layout, set_layout]: Kernel,
        launch: &Launch,
    ) -> Outcome {
        if self.launches == LAUNCHES {
            self.wait()?;
        }
        let Vulkan { vk, device, descriptor_pool, arguments, .. } = *self;
        let (offset, range) = (self.launches * MOST_WORDS * 8, size_of_val(launch.words));
        let words = DescriptorBufferInfo {
            buffer: arguments.buffer,
            offset: offset as _,
            range: MOST_WORDS as u64 * 8,
        };
        let whole = |&buffer| DescriptorBufferInfo { buffer, offset: 0, range: WHOLE_SIZE };
        let buffers: Vec<_> = [words].into_iter().chain(launch.buffers.iter().map(whole)).collect();
        let info = DescriptorSetAllocateInfo {
            descriptor_pool,
            descriptor_set_count: 1,
            p_set_layouts: &set_layout,
            ..Default::default()
        };
        // SAFETY: `prepare` checked that the words fit this launch's part of the mapped memory,
        // which no other uses. The rest is the caller's promise.
        unsafe {
            let set = create("launch a kernel", |made| {
                (vk.vkAllocateDescriptorSets)(device, &info, made)
            })?;
            self.launches += 1;
            arguments.start().add(offset).copy_from(launch.words.as_ptr().cast(), range);
            let write = |(dst_binding, buffer): (u32, &DescriptorBufferInfo)| WriteDescriptorSet {
                dst_set: set,
                dst_binding,
                descriptor_count: 1,
                descriptor_type: descriptor_type(dst_binding),
                p_buffer_info: buffer,
                ..Default::default()
            };
            let writes: Vec<_> = (0..).zip(&buffers).map(write).collect();
            (vk.vkUpdateDescriptorSets)(device, writes.len() as u32, writes.as_ptr(), 0, 0);
            self.record(|vk, commands| {
                let [x, y, z] = launch.blocks;
                (vk.vkCmdBindPipeline)(commands, BIND_POINT_COMPUTE, pipeline);
                (vk.vkCmdBindDescriptorSets)(
                    commands,
                    BIND_POINT_COMPUTE,
                    layout,
                    0,
                    1,
                    &set,
                    0,
                    0,
                );
                (vk.vkCmdDispatch)(commands, x, y, z);
            })
        }
    }

    fn wait(&mut self) -> Outcome {
        const DOING: &str = "run the kernels";
        if !std::mem::take(&mut self.is_recording) {
            return Ok(());
        }
        let Vulkan { vk, device, queue, commands, .. } = *self;
        let info = SubmitInfo {
            command_buffer_count: 1,
            p_command_buffers: &commands,
            ..Default::default()
        };
        self.launches = 0;
        // SAFETY: it was recording, and nothing is reset until the queue is idle or lost.
        unsafe {
            let submitted = check(DOING, (vk.vkEndCommandBuffer)(commands))
                .and_then(|()| check(DOING, (vk.vkQueueSubmit)(queue, 1, &info, 0)));
            let finished = check(DOING, (vk.vkQueueWaitIdle)(queue));
            (vk.vkResetCommandPool)(device, self.command_pool, 0);
            (vk.vkResetDescriptorPool)(device, self.descriptor_pool, 0);
            submitted.and(finished)
        }
    }
}

impl Mapped {
    fn start(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

fn descriptor_type(binding: u32) -> u32 {
    if binding == 0 { DESCRIPTOR_UNIFORM_BUFFER } else { DESCRIPTOR_STORAGE_BUFFER }
}

fn check(doing: &str, status: Status) -> Outcome {
    super::check(API, doing, status)
}

fn create(doing: &str, call: impl FnOnce(*mut Handle) -> Status) -> Outcome<Handle> {
    let mut handle = 0;
    check(doing, call(&mut handle)).map(|()| handle)
}
