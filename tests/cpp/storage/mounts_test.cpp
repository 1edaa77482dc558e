#include "os/mounts.h"

#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {
namespace {

constexpr std::string_view kMountTable = R"(22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
30 22 0:40 / /mnt/s3 rw,nosuid shared:2 - fuse mountpoint-s3 rw,user_id=0
31 22 0:41 / /mnt/s3fs rw - fuse.s3fs s3fs rw
32 22 0:42 / /mnt/my\040data rw shared:3 master:1 - fuse.gcsfuse lab-data rw
33 22 0:42 /team /bound ro,nosuid - fuse.gcsfuse lab-data rw
34 22 0:43 / /gcs rw - fuse.gcsfuse gcsfuse rw
35 22 0:44 / /mnt/blob rw - fuse blobfuse2 rw
36 22 0:45 / /mnt/remote rw - fuse.rclone minio:lab/runs/ rw
37 22 0:46 / /mnt/direct rw - fuse.rclone :s3:lab rw
38 22 0:47 / /mnt/hidden rw - fuse.s3fs s3fs rw
39 38 0:48 / /mnt/hidden rw - fuse.sshfs s3fs rw
a line of another form)";

Mount mount_at(const std::string& path) { return find_mount(kMountTable, path).value_or(Mount()); }

TEST(Mounts, TheUriComesFromTheMountTable) {
  for (const auto& [path, uri] :
       std::map<std::string, std::string>{{"/mnt/s3/runs/a", "s3://<bucket>/runs/a"},
                                          {"/mnt/s3fs", "s3://<bucket>"},
                                          {"/mnt/my data/a", "gs://lab-data/a"},
                                          {"/bound/a", "gs://lab-data/team/a"},
                                          {"/gcs/other/a", "gs://other/a"},
                                          {"/mnt/blob/a", "az://<container>/a"},
                                          {"/mnt/remote/a", "<s3, gs or az>://lab/runs/a"},
                                          {"/mnt/direct/a", "s3://lab/a"},
                                          {"/mnt/s3-notes/a", ""},
                                          {"/mnt/hidden/a", ""}}) {
    EXPECT_EQ(bucket_uri(mount_at(path), path), uri) << path;
  }
  EXPECT_TRUE(mount_at("/bound").is_read_only);
  EXPECT_FALSE(mount_at("/gcs").is_read_only);
}

TEST(Mounts, AProgramThatIsKnownToFallShortIsRefusedWithoutAWrite) {
  MemoryFileSystem fs;
  for (const std::string path : {"/mnt/s3", "/mnt/s3fs", "/mnt/blob", "/mnt/remote"}) {
    EXPECT_NE(commit_obstacle(fs, mount_at(path), "/"), "") << path;
  }
  EXPECT_EQ(fs.bytes_written(), 0);
}

// Returns the obstacle on a filesystem where that call fails for the paths that end so.
std::string obstacle_if(std::string_view failing_call, std::string_view ending, int code) {
  MemoryFileSystem fs;
  fs.before_change = [&](std::string_view call, const std::string& path) {
    if (call == failing_call && path.ends_with(ending)) fail_storage(call, path, code);
    return true;
  };
  std::string obstacle = commit_obstacle(fs, mount_at("/gcs"), "/");
  EXPECT_THAT(fs.list("/"), IsEmpty());
  return obstacle;
}

TEST(Mounts, AnyOtherIsJudgedByWhatItCanDo) {
  EXPECT_EQ(obstacle_if("nothing", "", 0), "");
  EXPECT_EQ(obstacle_if("rename", "committed", EMFILE), "it cannot rename a directory");
  EXPECT_EQ(obstacle_if("rename", "", ENOSYS), "it cannot replace a file by a rename");
  EXPECT_EQ(obstacle_if("write", "", EOPNOTSUPP), "it cannot append to a file after a sync");
}

TEST(Mounts, ALackOfSpaceOrPermissionIsNotTheFilesystemsFault) {
  EXPECT_EQ(obstacle_if("write", "", ENOSPC), "");
  EXPECT_EQ(obstacle_if("create", "", EPERM), "");
  EXPECT_EQ(obstacle_if("create", "log", EMFILE), "");
}

}  // namespace
}  // namespace waypost
