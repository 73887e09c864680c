# AWS keeps ReadOnlyAccess current, and no narrower policy of theirs has every call that a refresh makes.
# So a role that plans keeps it, and this policy takes the data away.
locals {
  data_calls = flatten([for service, calls in {
    s3               = ["GetObject*"]
    s3express        = ["CreateSession"]
    glacier          = ["GetJobOutput"]
    dynamodb         = ["BatchGetItem", "Query", "Scan", "PartiQLSelect", "GetRecords"]
    cassandra        = ["Select"]
    sdb              = ["Select", "GetAttributes"]
    es               = ["ESHttp*"]
    athena           = ["GetQueryResults*"]
    logs             = ["GetLogEvents", "GetLogRecord", "FilterLogEvents", "StartQuery", "GetQueryResults", "StartLiveTail", "Unmask"]
    xray             = ["BatchGetTraces", "GetTraceSummaries"]
    rds              = ["Download*"]
    sqs              = ["ReceiveMessage"]
    kinesis          = ["GetRecords", "GetShardIterator", "SubscribeToShard"]
    ssm              = ["GetParameterHistory", "GetCommandInvocation", "ListCommandInvocations", "ListCommands"]
    ec2              = ["GetConsole*", "GetPasswordData"]
    states           = ["GetExecutionHistory", "DescribeExecution"]
    codecommit       = ["GitPull", "GetBlob", "GetFile", "GetFolder", "GetDifferences"]
    codeartifact     = ["GetAuthorizationToken", "GetPackageVersionAsset", "ReadFromRepository"]
    ecr              = ["GetDownloadUrlForLayer"]
    connect          = ["GetFederationToken"]
    cognito-idp      = ["AdminGet*", "AdminList*", "ListUsers*"]
    cognito-identity = ["GetCredentialsForIdentity", "GetOpenIdToken*", "ListIdentities"]
    # These can tell a job's id, and whoever has the id of an apply's job can answer it.
    codepipeline = ["GetPipelineState", "ListActionExecutions", "ListRuleExecutions"]
  } : formatlist("${service}:%s", calls)])

  states = coalesce(var.state_arns, ["arn:*:s3:::*/*.tfstate"])
  listed = concat(var.state_arns == null ? [] : concat(var.state_arns, local.lock_files), var.data_arns)
  spared = concat(local.states, local.lock_files, var.data_arns, var.exempt_arns)

  # The plan of an unlock shows who holds the lock. A lock holds no secret, so one pattern for each bucket will do.
  lock_files = distinct([for arn in local.states : "${split("/", arn)[0]}/*.tflock"])

  # In DynamoDB, the S3 backend keeps a state's lock under BUCKET/KEY, and its checksum beside that.
  lock_keys  = flatten([for arn in local.states : formatlist("%s%s", regex(":::(.+)", arn)[0], ["", "-md5"])])
  parameters = [for arn in local.spared : arn if can(regex("^arn:[^:]+:ssm:", arn))]

  # A managed policy holds 6,144 characters, so the many objects are not listed twice.
  spared_outside_s3 = [for arn in local.spared : arn if !can(regex("^arn:[^:]+:s3:", arn))]

  statements = concat(
    [
      { Effect = "Deny", Action = local.data_calls, NotResource = local.spared },
      {
        Effect      = "Deny"
        Action      = "dynamodb:GetItem"
        NotResource = coalescelist(local.spared_outside_s3, local.spared)
        Condition   = { "ForAllValues:StringNotLike" = { "dynamodb:LeadingKeys" = local.lock_keys } }
      },
      # Only a secure parameter is decrypted, so plain ones need no listing.
      {
        Effect   = "Deny"
        Action   = "kms:Decrypt"
        Resource = "*"
        Condition = {
          StringLike    = { "kms:ViaService" = "ssm.*" }
          StringNotLike = { "kms:EncryptionContext:PARAMETER_ARN" = coalescelist(local.parameters, ["none"]) }
        }
      },
      # Each of these services decrypts only what the role may read.
      {
        Effect    = "Allow"
        Action    = "kms:Decrypt"
        Resource  = "*"
        Condition = { StringLike = { "kms:ViaService" = ["s3.*", "dynamodb.*", "ssm.*", "secretsmanager.*"] } }
      },
    ],
    [
      for arns in [local.listed] :
      { Effect = "Allow", Action = ["s3:GetObject*", "dynamodb:GetItem", "ssm:GetParameter", "ssm:GetParameters", "secretsmanager:GetSecretValue"], Resource = arns }
      if length(arns) > 0
    ],
  )
}
