#include <gtest/gtest.h>

#include "runtime/ipc/messages.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/secrets.hpp"
#include "runtime/step/step_config.hpp"

namespace rankscope::os {
namespace {

TEST(Text, InvalidUtf8IsReplacedByteByByte) {
  EXPECT_EQ(valid_utf8("é→𝄞"), "é→𝄞");
  EXPECT_EQ(valid_utf8("a\xC0\x80z\xED\xA0\x80\xE2\x86"), "a��z�����");
}

TEST(Text, Formats) {
  EXPECT_EQ(format_bytes(1536), "1.50 KiB");
  EXPECT_EQ(format_duration(999'600'000), "1.00 s");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(shell_quoted("it's"), R"('it'\''s')");
}

TEST(Secrets, AreMaskedInEveryUsualPlace) {
  const std::vector<std::vector<std::string>> commands{
      {"train", "--api-key", "hunter2"},
      {"train", "--hf_token=hunter2 hunter2"},
      {"env", "AWS_SECRET_ACCESS_KEY=hunter2", "train"},
      {"sh", "-c", "PASSWORD='hunter2 hunter2' train --token hunter2"},
      {"fetch", "https://me:hunter2@example.org/data?auth=hunter2&x=1"},
      {"curl", "-H", "Authorization: Bearer hunter2"},
      {"train", R"({"wandb": {"apiKey": "hunter2"}})"},
      {"curl", "-H", "Authorization: token hunter2"},
      {"curl", "-H", "X-Auth: bearer hunter2"},
      {"sh", "-c", "train --api-key \\\n  hunter2 --token\thunter2"},
      {"train", "api_key = hunter2", R"({"password" : "hunter2"})"},
      {"train", "--authKey=hunter2", "--dbPass", "hunter2", "Name=a;AccountKey=hunter2"},
      {"train", "postgres://me:a/hunter2@example.org/db"},
      {"curl", "-u", "me:hunter2"},
      {"curl", "--user=me:hunter2"},
      {"/usr/bin/mysql", "-u", "me", "-phunter2"},
      {"train", "ghp_hunter2AAAAAAAAAAAAAAAAAAAA"}};
  for (const auto& command : commands) {
    const std::string masked = masked_command(command);
    EXPECT_EQ(masked.find("hunter2"), std::string::npos) << masked;
    EXPECT_NE(masked.find(kMask), std::string::npos) << masked;
  }
}

TEST(Secrets, OrdinaryArgumentsStay) {
  EXPECT_EQ(masked_command({"srun", "-pgpu", "docker", "-u", "10:10"}),
            "srun -pgpu docker -u 10:10");
  EXPECT_EQ(
      masked_command({"train", "--max-tokens", "5", "--tokenizer=bpe", "https://example.org"}),
      "train --max-tokens 5 --tokenizer=bpe https://example.org");
  EXPECT_EQ(masked_command({"sh", "--key-size=128", "--sig", "0.1", "--password", "1234", "-c",
                            "get --max-token 512 http://example.org:80/a@b"}),
            "sh --key-size=128 --sig 0.1 --password *** -c 'get --max-token 512 "
            "http://example.org:80/a@b'");
}

TEST(Secrets, OnlyVariablesThatAffectPerformanceAreKept) {
  EXPECT_EQ(step::performance_variables({"HOME=/home", "UCX_TLS=rc", "NCCL_AUTH_TOKEN=hunter2",
                                         "OMPI_MCA_orte_precondition_transports=hunter2"}),
            (std::vector<std::string>{"NCCL_AUTH_TOKEN=***", "UCX_TLS=rc"}));
}

TEST(Fields, AnyBytesComeBackAndAnyCutIsRefused) {
  const std::string bytes("3:.\0\xff", 5);
  const std::string encoded = ipc::Fields(ipc::Roster{{{-7, bytes}}, {bytes, ""}}).encode();
  const ipc::Roster roster = ipc::Fields::decode(encoded).as<ipc::Roster>().value_or(ipc::Roster());
  ASSERT_EQ(roster.members.size(), 1U);
  EXPECT_EQ(roster.members[0].node, -7);
  EXPECT_EQ(roster.members[0].host, bytes);
  EXPECT_EQ(roster.absences, (std::vector<std::string>{bytes, ""}));
  EXPECT_FALSE(ipc::Fields::decode(encoded).as<ipc::Abort>());
  for (std::size_t length = 0; length < encoded.size(); ++length) {
    EXPECT_FALSE(ipc::Fields::decode(encoded.substr(0, length)).as<ipc::Roster>());
  }
}

}  // namespace
}  // namespace rankscope::os
