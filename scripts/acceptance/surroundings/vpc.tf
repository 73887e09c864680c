# A private subnet that reaches AWS's APIs and the registry through a NAT gateway.
locals {
  vpcs    = var.has_vpc_and_layer ? 1 : 0
  subnets = { for name, range in { public = "10.0.0.0/24", private = "10.0.1.0/24" } : name => range if var.has_vpc_and_layer }
  tags    = { Name = var.name }
}

resource "aws_vpc" "this" {
  count = local.vpcs

  cidr_block = "10.0.0.0/16"
  tags       = local.tags
}

resource "aws_subnet" "this" {
  for_each = local.subnets

  vpc_id     = aws_vpc.this[0].id
  cidr_block = each.value
  tags       = local.tags
}

resource "aws_internet_gateway" "this" {
  count = local.vpcs

  vpc_id = aws_vpc.this[0].id
  tags   = local.tags
}

resource "aws_eip" "this" {
  count = local.vpcs

  domain = "vpc"
  tags   = local.tags
}

resource "aws_nat_gateway" "this" {
  count = local.vpcs

  allocation_id = aws_eip.this[0].id
  subnet_id     = aws_subnet.this["public"].id
  tags          = local.tags

  depends_on = [aws_internet_gateway.this]
}

resource "aws_route_table" "this" {
  for_each = local.subnets

  vpc_id = aws_vpc.this[0].id
  tags   = local.tags

  route {
    cidr_block     = "0.0.0.0/0"
    gateway_id     = each.key == "public" ? aws_internet_gateway.this[0].id : null
    nat_gateway_id = each.key == "private" ? aws_nat_gateway.this[0].id : null
  }
}

resource "aws_route_table_association" "this" {
  for_each = local.subnets

  subnet_id      = aws_subnet.this[each.key].id
  route_table_id = aws_route_table.this[each.key].id
}

resource "aws_security_group" "this" {
  count = local.vpcs

  name   = var.name
  vpc_id = aws_vpc.this[0].id

  egress {
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = ["0.0.0.0/0"]
  }
}
