// Has the card write a pattern into the GPU's memory, and checks each byte through the GPU's own mapping.
#include "gpu.h"

int main(void)
{
	const size_t length = MIB;
	struct loop loop = open_loop();

	gpu_open();
	struct video video = gpu_new_video(length);
	struct ibv_mr *mr = MUST(ibv_reg_dmabuf_mr(loop.pd, 0, length, (uintptr_t)video.at, video.dmabuf, READ_WRITE));

	device_fill(&loop, (struct range){(uintptr_t)video.at, length, mr->lkey, mr->rkey}, 1);
	CHECK_PATTERN(video.at, length, 1);
	printf("%zu bytes were written into the GPU's memory by RDMA, and checked\n", length);
	return 0;
}
