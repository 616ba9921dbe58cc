/* Writes a disk image to a logical unit with libiscsi, and reads it back into another file. */
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { block_size = 512, piece_size = 256 * 1024 };

static struct iscsi_context* iscsi;

static void must(bool holds, const char* step) {
    if (holds) return;
    fprintf(stderr, "iscsi_copy: cannot %s: %s\n", step, iscsi_get_error(iscsi));
    exit(1);
}

static void finish(struct scsi_task* task, const char* step) {
    must(task != NULL && task->status == SCSI_STATUS_GOOD, step);
    scsi_free_scsi_task(task);
}

int main(int argc, char** argv) {
    FILE* image = argc == 4 ? fopen(argv[2], "rb") : NULL;
    FILE* copy = image != NULL ? fopen(argv[3], "wb") : NULL;
    if (copy == NULL) {
        fputs("usage: iscsi_copy iser://HOST:PORT/TARGET/LUN IMAGE COPY\n", stderr);
        return 2;
    }
    iscsi = iscsi_create_context("iqn.2001-04.com.example:initiator");
    const struct iscsi_url* url = iscsi_parse_full_url(iscsi, argv[1]);
    must(url != NULL, "read the URL");
    iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
    iscsi_set_noautoreconnect(iscsi, 1);
    must(iscsi_full_connect_sync(iscsi, url->portal, url->lun) == 0, "log in");

    static unsigned char piece[piece_size];
    uint32_t blocks = 0;
    for (size_t count = 0; (count = fread(piece, block_size, piece_size / block_size, image)) != 0;) {
        finish(
            iscsi_write10_sync(iscsi, url->lun, blocks, piece, count * block_size, block_size, 0, 0, 0, 0, 0),
            "write");
        blocks += count;
    }
    for (uint32_t block = 0; block < blocks; block += piece_size / block_size) {
        const uint32_t left = (blocks - block) * block_size;
        struct scsi_iovec into = {piece, left < piece_size ? left : piece_size};
        finish(
            iscsi_read10_iov_sync(iscsi, url->lun, block, into.iov_len, block_size, 0, 0, 0, 0, 0, &into, 1),
            "read");
        must(fwrite(piece, into.iov_len, 1, copy) == 1, "save the copy");
    }
    must(iscsi_logout_sync(iscsi) == 0, "log out");
    iscsi_destroy_context(iscsi);
    printf("wrote and read %u blocks\n", blocks);
    return fclose(copy) == 0 ? 0 : 1;
}
