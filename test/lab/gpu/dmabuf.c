// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Video memory as a dma-buf, after nv-dmabuf.c. It exports one whole handle.
#include "standin.h"

#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>

struct export {
	struct memory *memory;
	bool mappable;
};

static int attach(struct dma_buf *buffer, struct dma_buf_attachment *attachment)
{
	// The memory has no pages, which the importer must be ready for.
	if (attachment->importer_ops && !attachment->peer2peer)
		return -ENOTSUPP;
	atomic_long_inc(&attachments);
	return 0;
}

static void detach(struct dma_buf *buffer, struct dma_buf_attachment *attachment)
{
	atomic_long_dec(&attachments);
}

static struct sg_table *map_for_device(struct dma_buf_attachment *attachment, enum dma_data_direction direction)
{
	struct export *export = attachment->dmabuf->priv;
	size_t size = attachment->dmabuf->size;
	struct sg_table *table;

	sg_alloc_table(NEW(table), 1, GFP_KERNEL | __GFP_NOFAIL);
	sg_set_page(table->sgl, NULL, size, 0);
	sg_dma_address(table->sgl) = dma_map_resource(attachment->dev, export->memory->video, size, direction, 0);
	sg_dma_len(table->sgl) = size;
	return table;
}

static void unmap_for_device(struct dma_buf_attachment *attachment, struct sg_table *table, enum dma_data_direction direction)
{
	dma_unmap_resource(attachment->dev, sg_dma_address(table->sgl), sg_dma_len(table->sgl), direction, 0);
	sg_free_table(table);
	kfree(table);
}

static int map_for_cpu(struct dma_buf *buffer, struct vm_area_struct *vma)
{
	struct export *export = buffer->priv;

	return export->mappable ? memory_map(export->memory, vma) : -ENOTSUPP;
}

static void release(struct dma_buf *buffer)
{
	struct export *export = buffer->priv;

	memory_put(export->memory);
	kfree(export);
}

static const struct dma_buf_ops operations = {
	.attach = attach, .detach = detach, .map_dma_buf = map_for_device, .unmap_dma_buf = unmap_for_device,
	.mmap = map_for_cpu, .release = release,
};

// nv_ioctl_export_to_dma_buf_fd_t
long export_dmabuf(char *p)
{
	struct memory *memory = find_memory(U32(p, 4), U32(p, 36));
	DEFINE_DMA_BUF_EXPORT_INFO(description);
	struct dma_buf *buffer;
	struct export *export;

	U32(p, 2600) = BAD_ARGUMENT;
	if (!memory || memory->kind != VIDEO || U32(p, 0) != -1 || U64(p, 24) != memory->count * PAGE_SIZE)
		return 0;
	*NEW(export) = (struct export){memory_get(memory), mappable_dmabufs && p[33]};
	description.ops = &operations;
	description.size = U64(p, 24);
	description.flags = O_RDWR;
	description.priv = export;
	buffer = dma_buf_export(&description);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	U32(p, 0) = dma_buf_fd(buffer, O_RDWR | O_CLOEXEC);
	U32(p, 2600) = OK;
	return 0;
}
